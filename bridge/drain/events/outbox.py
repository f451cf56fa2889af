"""The outbox's rows, and the lease that lets one replica at a time publish them, oldest first."""

from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection, Update, exists, func, select, text, update

from bridge.drain.events.event import Event, EventStatus
from bridge.drain.ledger.bulk_sql import execute_with_rows, fetch_rows
from bridge.drain.ledger.schema import outbox, publishers
from bridge.drain.ledger.store import Ledger

EVENT = [outbox.c[name] for name in Event._fields]

_EVENTS_PER_TURN = 4000  # bounds the memory, and what a crash makes another replica repeat


class Lease(NamedTuple):
    fence: str
    seconds: float


class Turn(NamedTuple):
    oldest_at: float | None  # when the oldest unpublished event was recorded
    events: Sequence[Event]  # none if another replica has the turn
    failing: bool  # the latest turn of any replica ended in an error


def add(connection: Connection, ledger: Ledger, events: Sequence[Event]) -> None:
    """The caller must have locked the correlations' rows, which keeps each request's events in order."""
    rows = [tuple(event) for event in events]
    execute_with_rows(connection, _ADD, _ADD_COLUMNS, rows, {"scope": ledger.scope, "now": ledger.now()})


def latest_events(connection: Connection, ids: Collection[str]) -> dict[str, Event]:
    wanted = outbox.c.id.in_(ids) & (outbox.c.status != EventStatus.CONFLICT)
    own = select(func.max(outbox.c.number)).where(wanted)
    rows = fetch_rows(connection, select(*EVENT).where(outbox.c.number.in_(own.group_by(outbox.c.id))))
    return {event.id: event for event in map(Event._make, rows)}


async def take_turn(ledger: Ledger, lease: Lease) -> Turn:
    def take(connection: Connection) -> Turn:
        oldest_at, failing = connection.execute(_OLDEST, {"scope": ledger.scope}).first() or (None, False)
        values = {"scope": ledger.scope, "now": ledger.now(), **lease._asdict()}
        if oldest_at is None or not connection.execute(_TAKE_LEASE, values).rowcount:
            return Turn(oldest_at, [], failing)
        rows = fetch_rows(connection, _WAITING.where(outbox.c.scope == ledger.scope).limit(_EVENTS_PER_TURN))
        waiting = [Event(*row[1:]) for row in sorted(rows, key=itemgetter(0))]
        return Turn(oldest_at, _one_each(waiting), failing)

    return await ledger.write(take)


async def renew_turn(ledger: Ledger, lease: Lease) -> bool:
    """False if another replica has taken the turn."""
    renewal = _if_held(ledger, lease).values(lease_until=ledger.now() + lease.seconds)
    return await ledger.write(lambda connection: connection.execute(renewal).rowcount > 0)


async def end_turn(ledger: Ledger, lease: Lease, published: Sequence[Event], error: str | None) -> None:
    def end(connection: Connection) -> None:
        keys = [(event.key,) for event in published]
        execute_with_rows(connection, _MARK, "key text", keys, {"now": ledger.now()})
        connection.execute(_if_held(ledger, lease).values(lease_until=0, error=error))

    await ledger.write(end)


async def last_number(ledger: Ledger) -> int:
    return await ledger.read(lambda connection: connection.scalar(select(func.max(outbox.c.number)))) or 0


async def has_waiting(ledger: Ledger, last: int) -> bool:
    """Whether an event up to that number is still unpublished."""
    ours = (outbox.c.scope == ledger.scope) & (outbox.c.number <= last)
    query = select(exists().where(ours, outbox.c.published_at.is_(None)))
    return bool(await ledger.read(lambda connection: connection.scalar(query)))


def _if_held(ledger: Ledger, lease: Lease) -> Update:
    return update(publishers).where(publishers.c.scope == ledger.scope, publishers.c.fence == lease.fence)


def _one_each(waiting: Sequence[Event]) -> list[Event]:
    """Takes each request's first event and its repeats, so that a send that is repeated keeps the order."""
    allowed: dict[str, str | None] = {}
    chosen = []
    for event in waiting:
        if allowed.setdefault(event.id, event.event_id) == event.event_id:
            chosen.append(event)
        else:
            allowed[event.id] = None
    return chosen


_FIELDS = ", ".join(Event._fields)
_ADD_COLUMNS = ", ".join(f"{name} {'float' if name == 'at' else 'text'}" for name in Event._fields)
_ADD = f"""
    INSERT INTO {outbox.name} ({_FIELDS}, scope, queued_at)
    SELECT given.*, :scope, :now FROM {{given}} WHERE true ON CONFLICT (key) DO NOTHING"""
_MARK = f"UPDATE {outbox.name} AS sent SET published_at = :now FROM {{given}} WHERE sent.key = given.key"

_OLDEST = text(f"""
    SELECT queued_at, EXISTS (SELECT 1 FROM {publishers.name} WHERE scope = :scope AND error IS NOT NULL)
    FROM {outbox.name}
    WHERE scope = :scope AND published_at IS NULL ORDER BY number LIMIT 1""")
_WAITING = select(outbox.c.number, *EVENT).where(outbox.c.published_at.is_(None)).order_by(outbox.c.number)
# A lease that ends too far ahead was given before the clock was set back.
_TAKE_LEASE = text(f"""
    INSERT INTO {publishers.name} AS held (scope, fence, lease_until) VALUES (:scope, :fence, :now + :seconds)
    ON CONFLICT (scope) DO UPDATE SET fence = excluded.fence, lease_until = excluded.lease_until
    WHERE held.fence = :fence OR held.lease_until NOT BETWEEN :now AND excluded.lease_until + 60""")
