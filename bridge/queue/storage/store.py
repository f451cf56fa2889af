"""Runs reads and transactions for the event loop. After a commit, it wakes long polls and logs events."""

import asyncio
import random
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from itertools import cycle, islice
from typing import Concatenate, ParamSpec, TypeVar

import structlog
from sqlalchemy import Connection

from bridge.db.database import Database, DatabaseUnavailable
from bridge.queue.storage.backend import Backend
from bridge.queue.storage.histograms import HistogramsByKind
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import AfterCommit, Clock, Transaction
from bridge.queue.storage.wakeups import Alarm, Wakeups
from bridge.queue.timings import Timings

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")
Step = Callable[[Transaction], None]

log = structlog.get_logger()


class Store:
    def __init__(
        self, database: Database, backend: Backend, clock: Clock | None, before_commit: Step, timings: Timings
    ) -> None:
        self._database, self._sql, self._before_commit = database, backend.sql, before_commit
        self._timings = timings
        self._failed_at: float | None = None  # during an outage
        self.clock = clock
        shards = islice(cycle(range(backend.shards)), random.SystemRandom().randrange(backend.shards), None)
        self._shard_of_thread: dict[int, int] = defaultdict(shards.__next__)
        self.wakeups, self.alarm = Wakeups(), Alarm()
        self.waits, self.durations = HistogramsByKind(), HistogramsByKind()

    async def read(self, query: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        reading = self._database.read(lambda connection: query(self._sql(connection), *args, **kwargs))
        return await self._in_time(reading)

    async def write(
        self, change: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def run(connection: Connection) -> tuple[T, AfterCommit]:
            return self._transact(connection, lambda tx: change(tx, *args, **kwargs))

        return self._publish(*await self._in_time(self._database.write(run)))

    def grouped(
        self, change: Callable[[Transaction, Sequence[Item]], Sequence[T]]
    ) -> Callable[[Item], Awaitable[T]]:
        """Returns a function that writes one item. Callers that arrive together share a transaction."""

        def run(connection: Connection, items: list[Item]) -> list[tuple[T, AfterCommit | None]]:
            results, after = self._transact(connection, lambda tx: change(tx, items))
            return [(result, None if number else after) for number, result in enumerate(results)]

        async def write(item: Item) -> T:
            return self._publish(*await self._in_time(self._database.write_grouped(run, item)))

        return write

    async def finish_writes(self) -> None:
        """Waits for the writes that have begun, including those whose callers have given up."""
        await self._database.finish_writes()

    def _transact(self, connection: Connection, change: Callable[[Transaction], T]) -> tuple[T, AfterCommit]:
        with closing(self._sql(connection)) as sql:
            tx = Transaction(sql, self.clock, self._shard_of_thread[threading.get_ident()])
            result = change(tx)
            self._before_commit(tx)
            tx.flush()
        return result, tx.after_commit

    def _publish(self, result: T, after: AfterCommit | None) -> T:
        if after:
            if after.ready:
                self.wakeups.wake(after.ready)
            self.alarm.ring_within(after.next_due_in)
            self.waits.add(after.waits)
            self.durations.add(after.durations)
            for event, details in after.events:
                log.info(event, **details)
        return result

    async def _in_time(self, work: Awaitable[T]) -> T:
        """An outage is logged when it begins and ends. On a full disk, some work succeeds all along."""
        timings = self._timings
        try:
            async with asyncio.timeout(timings.database_patience):
                result = await work
        except (DatabaseUnavailable, TimeoutError) as error:
            cause = str(error) or "the database is not answering"
            if self._failed_at is None:
                log.error("database_unavailable", cause=cause)
            self._failed_at = timings.monotonic()
            raise DatabaseUnavailable(cause) from None
        if self._failed_at is not None and timings.monotonic() - self._failed_at > timings.outage_over:
            log.info("database_available")
            self._failed_at = None
        return result
