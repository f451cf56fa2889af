"""Forgets a route's correlations after its `BRIDGE_RETENTION_DAYS`, also once the route has been removed."""

import asyncio
import contextlib
from typing import Any

from sqlalchemy import Column, Connection, delete, select, text

from bridge.audit import KEPT_SECONDS as AUDIT_SECONDS
from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger.minutes import prune_minutes
from bridge.drain.ledger.schema import audit, correlations, history, outbox, retentions, watches
from bridge.drain.ledger.store import Ledger

_DAY = 86400
_ROWS_AT_ONCE = 1000  # so that claims never wait long for the writer
_LONGEST_WAIT_SECONDS = 60
_NOTE_RETENTION = text(
    f"INSERT INTO {retentions.name} (scope, days, seen_at) VALUES (:scope, :days, :now) "
    "ON CONFLICT (scope) DO UPDATE SET days = excluded.days, seen_at = excluded.seen_at"
)


async def keep_pruning(ledger: Ledger, days: float) -> None:
    while True:
        with contextlib.suppress(DatabaseUnavailable):
            await prune(ledger, days)
        await asyncio.sleep(min(_LONGEST_WAIT_SECONDS, max(1, days * _DAY / 2)))


async def prune(ledger: Ledger, days: float) -> None:
    """A route counts as removed once no bridge has run it for as long as its own retention."""
    now = ledger.now()
    ours = {"scope": ledger.scope, "days": days, "now": now}
    await ledger.write(lambda connection: connection.execute(_NOTE_RETENTION, ours))
    await _prune_route(ledger, now - days * _DAY)
    old_actions = delete(audit).where(audit.c.at < now - AUDIT_SECONDS)
    await ledger.write(lambda connection: connection.execute(old_actions).rowcount)
    await ledger.write(lambda connection: prune_minutes(connection, now))
    removed = select(retentions).where(retentions.c.seen_at + retentions.c.days * _DAY < now)
    for route in await ledger.read(lambda connection: connection.execute(removed).all()):
        await _prune_removed_route(ledger.for_scope(route.scope), now - route.days * _DAY)


async def _prune_route(ledger: Ledger, before: float) -> None:
    # A live claim stays, however short the retention.
    unclaimed = (correlations.c.state != "claimed") | (correlations.c.lease_until < ledger.now())
    await _delete(ledger, correlations.c.id, correlations.c.updated_at < before, unclaimed)
    await _delete(ledger, history.c.number, history.c.at < before)
    await _delete(ledger, outbox.c.number, outbox.c.published_at < before)


async def _prune_removed_route(ledger: Ledger, before: float) -> None:
    """Nobody is left to watch its jobs or to publish its events."""
    await _prune_route(ledger, before)
    await _delete(ledger, watches.c.key, watches.c.accepted_at < before)
    await _delete(ledger, outbox.c.number, outbox.c.published_at.is_(None), outbox.c.queued_at < before)
    # A replica notes the retention once a round, so its last rows can be younger than its last note.
    await _delete(ledger, retentions.c.scope, retentions.c.seen_at < before - _DAY)


async def _delete(ledger: Ledger, key: Column[Any], *old: Any) -> None:
    some = select(key).where(key.table.c.scope == ledger.scope, *old).limit(_ROWS_AT_ONCE)

    def delete_some(connection: Connection) -> int:
        # Two statements: PostgreSQL may run a locking subquery again for every row.
        keys = connection.scalars(some.with_for_update(skip_locked=True)).all()
        return connection.execute(delete(key.table).where(key.in_(keys))).rowcount if keys else 0

    while await ledger.write(delete_some) == _ROWS_AT_ONCE:
        pass
