"""The outbox's rows. A replica publishes them in turns, oldest first, from the partitions that it leases."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from operator import itemgetter

from sqlalchemy import Connection, func, select, text, update

from bridge import exact_json
from bridge.drain.events.event import Event, EventStatus
from bridge.drain.events.partitions import PARTITIONS, Leases, fair_share, free_for, held_by, partitions_of
from bridge.drain.ledger.bulk_sql import execute_with_rows, fetch_rows
from bridge.drain.ledger.schema import outbox, publishers
from bridge.drain.ledger.shared_state import count_live_replicas
from bridge.drain.ledger.store import Ledger

EVENT = [outbox.c[name] for name in Event._fields]

EVENTS_PER_TURN = 16_000  # bounds the memory, and what a crash makes another replica repeat
_WORTH_SHARING = 500  # fewer events take about one send, so one replica publishes them all


@dataclass(frozen=True, slots=True)
class PublishTurn:
    oldest_at: float | None  # when the oldest unpublished event was recorded, in any partition
    partitions: Set[str] = frozenset()
    until: float = 0  # when the turn lapses, unless it is renewed
    events: Sequence[Event] = ()  # none if other replicas hold all that waits


def add(connection: Connection, ledger: Ledger, events: Sequence[Event]) -> None:
    """The caller must have locked the correlations' rows, which keeps each request's events in order."""
    rows = [tuple(event) for event in events]
    execute_with_rows(connection, _ADD, _ADD_COLUMNS, rows, {"scope": ledger.scope, "now": ledger.now()})


def latest_events(connection: Connection, ids: Collection[str]) -> dict[str, Event]:
    wanted = outbox.c.id.in_(ids) & (outbox.c.status != EventStatus.CONFLICT)
    own = select(func.max(outbox.c.number)).where(wanted)
    rows = fetch_rows(connection, select(*EVENT).where(outbox.c.number.in_(own.group_by(outbox.c.id))))
    return {event.id: event for event in map(Event._make, rows)}


async def take_turn(
    ledger: Ledger, fence: str, most: int = EVENTS_PER_TURN, unanswered: Collection[Event] = ()
) -> PublishTurn:
    """An event in `unanswered` keeps its partition here, and holds back its request's later events."""

    def take(connection: Connection) -> PublishTurn:
        oldest_at = connection.execute(_OLDEST, {"scope": ledger.scope}).scalar()
        if (oldest_at is None and not unanswered) or (leases := _lock_leases(connection, ledger)) is None:
            return PublishTurn(oldest_at)
        free = free_for(leases, fence, ledger.now())
        oldest = _read_waiting(connection, ledger, free, min(most, _WORTH_SHARING)) if free else []
        kept = free.intersection(partitions_of(unanswered))
        if len(oldest) < min(most, _WORTH_SHARING):
            taken, events = kept.union(partitions_of(oldest)), oldest
        else:
            replicas = count_live_replicas(connection, ledger)
            taken, events = kept | fair_share(free - kept, oldest, replicas), []
        if not taken:
            return PublishTurn(oldest_at)
        return PublishTurn(oldest_at, taken, _lease(connection, ledger, leases, fence, taken), events)

    turn = await ledger.write(take)
    waiting = turn.events
    if turn.partitions and not waiting:  # a long read must not keep the leases locked
        waiting = await ledger.read(lambda reader: _read_waiting(reader, ledger, turn.partitions, most))
    return replace(turn, events=_one_each(waiting, unanswered)) if waiting else turn


async def renew_turn(ledger: Ledger, fence: str, turn: PublishTurn) -> float | None:
    """When the turn now lapses, or None if another replica has taken any of its partitions."""

    def renew(connection: Connection) -> float | None:
        leases = _lock_leases(connection, ledger)
        if leases is None or not turn.partitions <= held_by(leases, fence):
            return None
        return _lease(connection, ledger, leases, fence, turn.partitions)

    return await ledger.write(renew)


async def end_turn(
    ledger: Ledger,
    fence: str,
    published: Sequence[Event],
    error: str | None,
    unanswered: Collection[Event] = (),
) -> None:
    """Frees the replica's partitions, except those of the events in `unanswered`."""

    def end(connection: Connection) -> None:
        keys = [(event.key,) for event in published]
        execute_with_rows(connection, _MARK, "key text", keys, {"now": ledger.now()})
        # Locked last, because marking many events takes long.
        leases = _lock_leases(connection, ledger) or {}
        if held := held_by(leases, fence):
            freed = held.difference(partitions_of(unanswered))
            left = {partition: lease for partition, lease in leases.items() if partition not in freed}
            _write_leases(connection, ledger, left, error=error)

    await ledger.write(end)


def _lock_leases(connection: Connection, ledger: Ledger) -> Leases | None:
    """None while a replica of version 0.1.0 is publishing, since it leases the whole outbox."""
    packed = connection.execute(_LOCK_LEASES, {"scope": ledger.scope, "now": ledger.now()}).scalar()
    return exact_json.loads(packed) if packed else None


def _lease(connection: Connection, ledger: Ledger, leases: Leases, fence: str, taken: Set[str]) -> float:
    until = ledger.now() + ledger.timings.publish_lease
    _write_leases(connection, ledger, {**leases, **dict.fromkeys(taken, (fence, until))})
    return until


def _write_leases(connection: Connection, ledger: Ledger, leases: Leases, **others: str | None) -> None:
    last = max((until for _, until in leases.values()), default=0)
    values = {"leases": exact_json.dumps(leases).decode(), "lease_until": last, **others}
    connection.execute(update(publishers).where(publishers.c.scope == ledger.scope), values)


def _read_waiting(connection: Connection, ledger: Ledger, partitions: Set[str], most: int) -> list[Event]:
    # With IN, PostgreSQL would expect few rows, and sort the whole outbox instead of following its index.
    wanted = func.substr(outbox.c.id, 1, 1).not_in(set(PARTITIONS) - partitions)
    rows = fetch_rows(connection, _WAITING.where(outbox.c.scope == ledger.scope, wanted).limit(most))
    return [Event(*row[1:]) for row in sorted(rows, key=itemgetter(0))]


def _one_each(waiting: Sequence[Event], unanswered: Collection[Event]) -> list[Event]:
    """Takes one event for each request, so that sends can be repeated, and can arrive in any order."""
    allowed: dict[str, str | None] = {event.id: event.event_id for event in unanswered}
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
    SELECT queued_at FROM {outbox.name}
    WHERE scope = :scope AND published_at IS NULL ORDER BY number LIMIT 1""")
_WAITING = select(outbox.c.number, *EVENT).where(outbox.c.published_at.is_(None)).order_by(outbox.c.number)
# A lease on the whole outbox ends all earlier leases on partitions.
_LOCK_LEASES = text(f"""
    INSERT INTO {publishers.name} AS held (scope, fence, lease_until, leases)
    VALUES (:scope, 'partitions', 0, '{{}}')
    ON CONFLICT (scope) DO UPDATE SET
        fence = 'partitions', leases = CASE held.fence WHEN 'partitions' THEN held.leases ELSE '{{}}' END
    WHERE held.fence = 'partitions' OR held.lease_until < :now
    RETURNING leases""")
