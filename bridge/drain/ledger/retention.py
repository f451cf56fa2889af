"""Forgets correlations after `BRIDGE_RETENTION_DAYS`."""

import asyncio
import contextlib
from typing import Any

from sqlalchemy import Column, Connection, delete, select

from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger.schema import correlations, history, outbox
from bridge.drain.ledger.store import Ledger

_ROWS_AT_ONCE = 1000  # so that claims never wait long for the writer
_LONGEST_WAIT_SECONDS = 60


async def prune(ledger: Ledger, days: float) -> None:
    before = ledger.now() - days * 86400
    # A live claim stays, however short the retention.
    unclaimed = (correlations.c.state != "claimed") | (correlations.c.lease_until < ledger.now())
    await _delete(ledger, correlations.c.id, correlations.c.updated_at < before, unclaimed)
    await _delete(ledger, history.c.number, history.c.at < before)
    await _delete(ledger, outbox.c.number, outbox.c.published_at < before)


async def keep_pruning(ledger: Ledger, days: float) -> None:
    while True:
        with contextlib.suppress(DatabaseUnavailable):
            await prune(ledger, days)
        await asyncio.sleep(min(_LONGEST_WAIT_SECONDS, max(1, days * 86400 / 2)))


async def _delete(ledger: Ledger, key: Column[Any], *old: Any) -> None:
    some = select(key).where(key.table.c.scope == ledger.scope, *old).limit(_ROWS_AT_ONCE)

    def delete_some(connection: Connection) -> int:
        # Two statements: PostgreSQL may run a locking subquery again for every row.
        keys = connection.scalars(some.with_for_update(skip_locked=True)).all()
        return connection.execute(delete(key.table).where(key.in_(keys))).rowcount if keys else 0

    while await ledger.write(delete_some) == _ROWS_AT_ONCE:
        pass
