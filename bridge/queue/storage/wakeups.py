"""Ends long polls when a job turns ready, here or at another service on the same PostgreSQL."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import AsyncConnection

from bridge.db.database import Database, DatabaseUnavailable
from bridge.db.postgresql import is_pooled
from bridge.jobs.wire import WorkRequest
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Lane

_CHANNEL = "queue_ready"
_ANNOUNCE_EVERY = 0.02
_WATCH_EVERY = 0.05
_ANSWER_SECONDS = 5
_RECONNECT_AFTER = 1


class Wakeups:
    """A long poll also checks by itself now and then, so a lost wake-up only delays it briefly."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = uuid.uuid4().hex
        self._polls: dict[asyncio.Event, WorkRequest] = {}
        self._unannounced = asyncio.Event()

    @contextmanager
    def watch(self, request: WorkRequest) -> Iterator[asyncio.Event]:
        woken = asyncio.Event()
        self._polls[woken] = request
        try:
            yield woken
        finally:
            del self._polls[woken]

    def wake(self, lanes: set[Lane]) -> None:
        self._unannounced.set()
        for woken, request in self._polls.items():
            if not woken.is_set() and any(_wants(request, *lane) for lane in lanes):
                woken.set()

    def wake_all(self) -> None:
        for woken in self._polls:
            woken.set()

    async def announce(self) -> None:
        # NOTIFY inside the transactions would make every commit on the server wait its turn.
        notify = f"SELECT nextval('queue_wakeups'), pg_notify('{_CHANNEL}', :name)"
        while await self._unannounced.wait():
            self._unannounced.clear()
            with suppress(DatabaseUnavailable):
                await self._database.read(lambda connection: Sql(connection).value(notify, name=self._name))
            await asyncio.sleep(_ANNOUNCE_EVERY)

    async def listen(self) -> None:
        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        while True:
            with suppress(psycopg.OperationalError, TimeoutError):
                connecting = AsyncConnection.connect(autocommit=True, prepare_threshold=None, **options)
                async with await connecting as connection:
                    pooled = is_pooled(connection, await _ask(connection, "SELECT pg_backend_pid()"))
                    await (self._watch_counter(connection) if pooled else self._hear_notices(connection))
            await asyncio.sleep(_RECONNECT_AFTER)

    async def _hear_notices(self, connection: AsyncConnection[Any]) -> None:
        await _ask(connection, f"LISTEN {_CHANNEL}")
        self.wake_all()
        while True:
            async for notice in connection.notifies(timeout=_ANSWER_SECONDS):
                if notice.payload != self._name:
                    self.wake_all()
            await _ask(connection, "SELECT 1")  # a silent connection would look like a quiet one

    async def _watch_counter(self, connection: AsyncConnection[Any]) -> None:
        """Behind a pooler, LISTEN would stay on a session that other clients use."""
        seen = None
        while True:
            if self._polls and seen != (
                seen := await _ask(connection, "SELECT last_value FROM queue_wakeups")
            ):
                self.wake_all()
            await asyncio.sleep(_WATCH_EVERY)


async def _ask(connection: AsyncConnection[Any], statement: str) -> Any:
    async with asyncio.timeout(_ANSWER_SECONDS):
        cursor = await connection.execute(statement)
        return (await cursor.fetchall())[0][0] if cursor.description else None


def _wants(request: WorkRequest, queue: str, kind: str) -> bool:
    queues, kinds = request.queues, request.kinds
    return (queues is None or queue in queues) and (kinds is None or kind in kinds)
