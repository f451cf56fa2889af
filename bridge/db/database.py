"""A database as asyncio code uses it: writer threads with group commit, and a few readers."""

import asyncio
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import DBAPIError

from bridge.db.engine import empty_write_ahead_log, open_engine
from bridge.db.outages import is_outage
from bridge.db.sqlite_files import SqliteFiles
from bridge.errors import BridgeError

T = TypeVar("T")
Item = TypeVar("Item")
GroupWork = Callable[[Connection, list[Any]], Sequence[Any]]

_TRIES = 8
_LARGEST_GROUP = 1000
_GATHER_SECONDS = 0.002  # for a group that is smaller than the one being committed
_LOST_A_RACE = ("40001", "40P01")  # serialization failure, deadlock


class DatabaseUnavailable(BridgeError):
    """An outage. The work was rolled back, unless the connection broke during the commit itself."""


class LostRace(Exception):
    """Work raises it to be rolled back and run again, because another transaction got there first."""


def cause_of(error: Exception) -> str:
    """The first line of the driver's error. The rest, and SQLAlchemy's own text, may quote a statement."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]


class Database:
    """Work is a function of a connection, run in one transaction. It is run again if it loses a race."""

    def __init__(
        self,
        url: str,
        *,
        readers: int = 4,
        writers: int = 1,
        postgresql_settings: Mapping[str, str] | None = None,
    ) -> None:
        self.engine = open_engine(url, postgresql_settings)
        self._files = SqliteFiles(str(self.engine.url.database)) if self.engine.name == "sqlite" else None
        if self._files:
            event.listen(self.engine, "connect", self._files.note_opened)
        self._write_engine = self.engine.execution_options(writes=True)
        self._writer, self._writers = ThreadPoolExecutor(writers, "db-writer"), writers
        self._writing: set[Future[Any]] = set()
        self._readers = ThreadPoolExecutor(readers, "db-reader")
        self._waiting: dict[GroupWork, list[tuple[Any, asyncio.Future[Any]]]] = defaultdict(list)
        self._flushing: Counter[GroupWork] = Counter()
        self._committing: Counter[GroupWork] = Counter()  # items
        self._flushes: set[asyncio.Task[None]] = set()

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(self._run, self.engine, work))

    async def write(self, work: Callable[[Connection], T]) -> T:
        writing = self._writer.submit(self._write, work)
        self._writing.add(writing)
        writing.add_done_callback(self._writing.discard)
        return await asyncio.wrap_future(writing)

    async def finish_writes(self) -> None:
        """Returns once every write that has begun so far has committed or failed."""
        if begun := [asyncio.wrap_future(each) for each in self._writing.copy() if each.running()]:
            await asyncio.shield(asyncio.gather(*begun, return_exceptions=True))

    def write_grouped(
        self, work: Callable[[Connection, list[Item]], Sequence[T]], item: Item
    ) -> asyncio.Future[T]:
        """Group commit: items that wait for the same `work` share one call, which answers each in order."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if not self._waiting[work] and self._flushing[work] < self._writers:
            self._flushing[work] += 1
            flush = asyncio.create_task(self._flush(work))
            self._flushes.add(flush)
            flush.add_done_callback(self._flushes.discard)
        self._waiting[work].append((item, answer))
        return answer

    def close(self) -> None:
        self._writer.shutdown(wait=False, cancel_futures=True)
        self._readers.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    def _write(self, work: Callable[[Connection], T]) -> T:
        if self._files and self._files.log_crowds_the_disk():
            empty_write_ahead_log(self.engine)
        return self._run(self._write_engine, work)

    def _run(self, engine: Engine, work: Callable[[Connection], T]) -> T:
        self._expect_files()
        result = _transact(engine, work)
        self._expect_files()  # they may have gone during the commit
        return result

    def _expect_files(self) -> None:
        if self._files and self._files.are_gone():
            raise DatabaseUnavailable(
                f"the database is unavailable: {self._files.path} or its -wal file was deleted or replaced "
                "while in use; restart to use what is there now"
            )

    async def _flush(self, work: GroupWork) -> None:
        waiting = self._waiting[work]
        try:
            while waiting:
                if len(waiting) < self._committing[work]:  # a commit costs as much as many items
                    await asyncio.sleep(_GATHER_SECONDS)
                if not (group := waiting[:_LARGEST_GROUP]):
                    break
                del waiting[:_LARGEST_GROUP]
                self._committing[work] += len(group)
                try:
                    await self._commit(work, group)
                finally:
                    self._committing[work] -= len(group)
        finally:
            self._flushing[work] -= 1

    async def _commit(self, work: GroupWork, group: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        items = [item for item, _ in group]
        try:
            results = await self.write(lambda connection: work(connection, items))
            answered = list(zip(group, results, strict=True))
        except Exception as error:
            if len(group) > 1 and not isinstance(error, DatabaseUnavailable):
                for member in group:  # one caller's fault must not fail its neighbours
                    await self._commit(work, [member])
                return
            for _, answer in group:
                if not answer.done():
                    answer.set_exception(error)
            return
        for (_, answer), result in answered:
            if not answer.done():
                answer.set_result(result)


def _transact(engine: Engine, work: Callable[[Connection], T]) -> T:
    tries = 0
    while True:
        tries += 1
        committing = False
        try:
            with _sqlite_errors_wrapped(), engine.begin() as connection:
                result = work(connection)
                committing = True
            return result
        except LostRace:
            if tries == _TRIES:
                raise
        except DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None)
            # A pooled connection may have died with an earlier outage.
            stale = error.connection_invalidated and tries == 1 and not committing
            if stale or (state in _LOST_A_RACE and tries < _TRIES):
                continue
            if is_outage(error):
                raise DatabaseUnavailable(f"the database is unavailable: {cause_of(error)}") from None
            raise


@contextmanager
def _sqlite_errors_wrapped() -> Iterator[None]:
    """The busiest statements call sqlite3 itself."""
    try:
        yield
    except sqlite3.Error as error:
        raise DBAPIError.instance(None, None, error, sqlite3.Error) from None
