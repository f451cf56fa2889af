"""A watch is the ledger's row for a job that has not ended. It says when to poll the job next.

Its key is that of its request's `accepted` event. For a part of a split message, `/` and its name follow.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, select

from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.events import outbox
from bridge.drain.events.endings import Ending
from bridge.drain.events.event import Event, EventStatus, ending_key
from bridge.drain.ledger.bulk_sql import execute_with_rows, fetch_rows, query_with_rows
from bridge.drain.ledger.parts import forget_parts
from bridge.drain.ledger.schema import correlations, watches
from bridge.drain.ledger.store import Ledger

NEW_SECONDS = 30  # the age up to which a job is polled ahead of older ones
SHORTEST_WAIT = 0.25
_LONGEST_WAIT = 30


class Watch(NamedTuple):
    key: str
    id: str
    correlation: str
    job_id: str | None
    path: str | None  # None if the target gave no status URL
    header_fields: str | None  # packed
    accepted_at: float
    polled_at: float
    unseen_since: float  # since when its polls have given no status, or 0 if the latest gave one
    misses: int  # how many of those polls count toward giving up

    @property
    def is_of_a_part(self) -> bool:
        return "/" in self.key

    @property
    def event_key(self) -> str:
        return self.key.partition("/")[0]


class NewWatch(NamedTuple):
    key: str
    id: str
    correlation: str
    job_id: str | None
    path: str | None
    header_fields: str | None


def wait_at(age: float) -> float:
    """A quarter of the job's age, so that a quick job is reported soon and a long one costs little."""
    return min(max(abs(age) / 4, SHORTEST_WAIT), _LONGEST_WAIT)  # a clock that was set back makes it negative


def begin(connection: Connection, ledger: Ledger, new: Sequence[NewWatch]) -> None:
    rows = list(map(tuple, new))
    values = {"scope": ledger.scope, "now": ledger.now(), "due_at": ledger.now() + SHORTEST_WAIT}
    execute_with_rows(connection, _BEGIN, _BEGIN_COLUMNS, rows, values)


async def take_due(ledger: Ledger, most: int, *, older: bool) -> list[Watch]:
    """Takes `most` new jobs and as many `older` ones, and postpones them so other replicas skip them."""

    def take(connection: Connection) -> list[Watch]:
        now = ledger.now()
        taken: dict[str, Watch] = {}
        for query in (_new(now), _overdue(now), _due_too_late(now)) if older else (_new(now),):
            rows = fetch_rows(connection, query.where(watches.c.scope == ledger.scope).limit(most))
            taken |= {watch.key: watch for watch in map(Watch._make, rows)}
        due = [(watch.key, now + wait_at(now - watch.accepted_at)) for watch in taken.values()]
        execute_with_rows(connection, _POSTPONE, "key text, due_at float", due, {"now": now})
        return list(taken.values())

    return await ledger.write(take)


def _new(now: float) -> Select[Any]:
    # `+ 0` stops the planner using the `due_at` index, in which every old job may be due.
    due = _WATCHES.where(watches.c.accepted_at > now - NEW_SECONDS, watches.c.due_at + 0 <= now)
    return due.order_by(watches.c.accepted_at.desc())


def _overdue(now: float) -> Select[Any]:
    return _WATCHES.where(watches.c.due_at <= now).order_by(watches.c.due_at)


def _due_too_late(now: float) -> Select[Any]:
    """Those that were postponed before the clock was set back."""
    return _WATCHES.where(watches.c.due_at > now + 2 * _LONGEST_WAIT).order_by(watches.c.due_at)


def end(connection: Connection, ledger: Ledger, ended: Collection[tuple[Watch, Ending]]) -> None:
    ours = correlations.c.id.in_([watch.id for watch, _ in ended])
    message_ids = {row[0]: row[1] for row in fetch_rows(connection, _LOCK_MESSAGE_IDS.where(ours))}
    execute_with_rows(connection, _END, "key text", [(watch.key,) for watch, _ in ended], {})
    gone = [(watch.id, watch.job_id) for watch, ending in ended if ending.gone]
    execute_with_rows(connection, _REOPEN, "id text, job_id text", gone, {})
    if of_parts := [(watch, ending) for watch, ending in ended if watch.is_of_a_part]:
        ended = [each for each in ended if not each[0].is_of_a_part] + _end_parts(connection, of_parts)
    now = ledger.now()
    events = [
        Event(*subject, e.status, e.error_code, e.error, now, e.error_type, message_ids.get(w.id) or None)
        for w, e in ended
        for key in [ending_key(w.event_key)]
        for subject in [(key, key, w.id, w.correlation, w.job_id)]
    ]
    outbox.add(connection, ledger, events)


def _end_parts(connection: Connection, ended: list[tuple[Watch, Ending]]) -> list[tuple[Watch, Ending]]:
    """Returns the endings of whole messages: that of the first job to fail, or of the last to succeed."""
    forget_parts(connection, {watch.id for watch, ending in ended if ending.gone})
    failed = {w.event_key: (w, e) for w, e in reversed(ended) if e.status is not EventStatus.SUCCEEDED}
    execute_with_rows(connection, _END_ALL_PARTS, "key text", [(key,) for key in failed], {})
    others = {w.event_key: (w._replace(job_id=None), e) for w, e in ended if w.event_key not in failed}
    over = query_with_rows(connection, _WITHOUT_PARTS, "key text", [(key,) for key in others], {})
    return [*failed.values(), *(others[key] for key in over.scalars())]


async def forget(ledger: Ledger, unwanted: Sequence[Watch]) -> None:
    keys = [(watch.key,) for watch in unwanted]
    await ledger.write(lambda connection: execute_with_rows(connection, _END, "key text", keys, {}))


async def save_misses(ledger: Ledger, changed: Sequence[Watch]) -> None:
    rows = sorted((watch.key, watch.unseen_since, watch.misses) for watch in changed)
    columns = "key text, unseen_since float, misses integer"
    await ledger.write(lambda connection: execute_with_rows(connection, _SAVE_MISSES, columns, rows, {}))


_WATCHES = select(*(watches.c[name] for name in Watch._fields)).with_for_update(skip_locked=True)
# The ledger leaves out a message id that equals the correlation. Rows are locked in the order of their ids.
_LOCK_MESSAGE_IDS = (
    select(correlations.c.id, func.coalesce(correlations.c.message_id, correlations.c.correlation))
    .order_by(correlations.c.id)
    .with_for_update()
)
_END = f"DELETE FROM {watches.name} WHERE key IN (SELECT key FROM {{given}})"
_OF_ITS_PARTS = "watch.key > given.key || '/' AND watch.key < given.key || '0'"
_END_ALL_PARTS = f"""
    DELETE FROM {watches.name} WHERE key IN (
        SELECT watch.key FROM {{given}} CROSS JOIN {watches.name} AS watch WHERE {_OF_ITS_PARTS})"""
_WITHOUT_PARTS = f"""
    SELECT given.key FROM {{given}}
    WHERE NOT EXISTS (SELECT 1 FROM {watches.name} AS watch WHERE {_OF_ITS_PARTS})"""
# A resend is then POSTed under the same key. The queue answers that with the first job if it has merely
# deleted the job, and with a new one if it has lost the job, and so the key as well.
_REOPEN = f"""
    UPDATE {correlations.name} AS request SET state = '{CorrelationState.UNKNOWN}' FROM {{given}}
    WHERE request.id = given.id AND (request.job_id = given.job_id OR request.split)
    AND state = '{CorrelationState.ACCEPTED}'"""
_SAVE_MISSES = f"""
    UPDATE {watches.name} AS watch SET unseen_since = given.unseen_since, misses = given.misses
    FROM {{given}} WHERE watch.key = given.key"""
_BEGIN_COLUMNS = "key text, id text, correlation text, job_id text, path text, header_fields text"
_BEGIN = f"""
    INSERT INTO {watches.name}
        (key, id, correlation, job_id, path, header_fields, due_at, scope, accepted_at, polled_at, misses)
    SELECT given.*, :due_at, :scope, :now, :now, 0 FROM {{given}} WHERE true ON CONFLICT (key) DO NOTHING"""
_POSTPONE = f"""
    UPDATE {watches.name} AS watch SET due_at = given.due_at, polled_at = :now
    FROM {{given}} WHERE watch.key = given.key"""
