"""Ends long polls when a job turns ready, here or at another service on the same PostgreSQL."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from bridge.db.database import Database, DatabaseUnavailable
from bridge.jobs.wire import WorkRequest
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Lane

_CHANNEL = "queue_ready"
_ANNOUNCE_EVERY = 0.02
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
        notify = f"SELECT pg_notify('{_CHANNEL}', :name)"
        while await self._unannounced.wait():
            self._unannounced.clear()
            with suppress(DatabaseUnavailable):
                await self._database.read(lambda connection: Sql(connection).value(notify, name=self._name))
            await asyncio.sleep(_ANNOUNCE_EVERY)

    async def listen(self) -> None:
        engine = self._database.engine
        _, options = engine.dialect.create_connect_args(engine.url)
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(autocommit=True, **options) as connection:
                    await connection.execute(f"LISTEN {_CHANNEL}")
                    self.wake_all()
                    async for notice in connection.notifies():
                        if notice.payload != self._name:
                            self.wake_all()
            await asyncio.sleep(_RECONNECT_AFTER)


def _wants(request: WorkRequest, queue: str, kind: str) -> bool:
    queues, kinds = request.queues, request.kinds
    return (queues is None or queue in queues) and (kinds is None or kind in kinds)
