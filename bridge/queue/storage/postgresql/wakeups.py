"""Tells the other services that jobs have turned ready, and hears the same from them."""

import asyncio
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import AsyncConnection

from bridge.db.database import Database, DatabaseUnavailable
from bridge.db.postgresql import is_pooled
from bridge.queue.storage.postgresql.sql import QUERIES, PostgresqlSql
from bridge.queue.storage.wakeups import Wakeups
from bridge.queue.timings import Timings

_ANNOUNCE_EVERY = 0.02
_WATCH_EVERY = 0.05
_RECONNECT_AFTER = 1


async def announce(database: Database, wakeups: Wakeups, _timings: Timings) -> None:
    # NOTIFY inside the transactions would make every commit on the server wait its turn.
    while await wakeups.unannounced.wait():
        wakeups.unannounced.clear()
        with suppress(DatabaseUnavailable):
            await database.read(lambda c: PostgresqlSql(c).value("announce", service=wakeups.service_id))
        await asyncio.sleep(_ANNOUNCE_EVERY)


async def listen(database: Database, wakeups: Wakeups, timings: Timings) -> None:
    patience = timings.listener_patience
    _, options = database.engine.dialect.create_connect_args(database.engine.url)
    while True:
        with suppress(psycopg.OperationalError, TimeoutError):
            connecting = AsyncConnection.connect(autocommit=True, prepare_threshold=None, **options)
            async with await connecting as connection:
                pooled = is_pooled(connection, await _ask(connection, "backend_pid", patience))
                await (_watch_counter if pooled else _hear_notices)(connection, wakeups, patience)
        await asyncio.sleep(_RECONNECT_AFTER)


async def _hear_notices(connection: AsyncConnection[Any], wakeups: Wakeups, patience: float) -> None:
    await _ask(connection, "listen", patience)
    wakeups.wake_for_any_lane()
    while True:
        async for notice in connection.notifies(timeout=patience):
            if notice.payload != wakeups.service_id:
                wakeups.wake_for_any_lane()
        await _ask(connection, "backend_pid", patience)  # a silent connection would look like a quiet one


async def _watch_counter(connection: AsyncConnection[Any], wakeups: Wakeups, patience: float) -> None:
    """Behind a pooler, LISTEN would stay on a session that other clients use."""
    seen = None
    while True:
        if wakeups.has_polls and seen != (seen := await _ask(connection, "announcements", patience)):
            wakeups.wake_for_any_lane()
        await asyncio.sleep(_WATCH_EVERY)


async def _ask(connection: AsyncConnection[Any], name: str, patience: float) -> Any:
    async with asyncio.timeout(patience):
        cursor = await connection.execute(QUERIES[name])
        return (await cursor.fetchall())[0][0] if cursor.description else None
