"""One scope's part of the ledger's database: transactions, the clock and migrations."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError

from bridge.db.database import Database, DatabaseUnavailable, cause_of
from bridge.db.migrate import current_revision, migrate
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.ledger.schema import metadata
from bridge.settings import SettingsError

T = TypeVar("T")
Item = TypeVar("Item")

_MIGRATIONS = Path(__file__).with_name("migrations")
_VERSION_TABLE = "bridge_version"
# A plan made while the ledger is small would go on scanning it whole until statistics catch up.
_POSTGRESQL_SETTINGS = {
    "plan_cache_mode": "force_custom_plan",
    "jit": "off",
    **{f"enable_{step}": "off" for step in ("seqscan", "hashjoin", "mergejoin")},
}


class LedgerFault(Exception):
    """A bug, such as a broken constraint. It replaces the driver's error, which may quote a row."""


@dataclass
class _DatabaseState:
    prepared: bool = False
    skew: float = 0  # of its clock from ours


class Ledger:
    """An outage comes out as DatabaseUnavailable, and so does a database without the ledger's tables.

    It migrates on first use. With `migrates=False` the tables may be at any released revision, so queries
    must name only the columns that all of those have.
    """

    def __init__(
        self,
        url: str,
        scope: str,
        clock: Callable[[], float] = time.time,
        *,
        migrates: bool = True,
        timings: Timings = DEFAULT_TIMINGS,
    ) -> None:
        try:
            self._database = Database(url, readers=2, postgresql_settings=_POSTGRESQL_SETTINGS)
        except OSError as error:
            raise SettingsError(f"BRIDGE_DATABASE_URL: cannot make its folder: {error.strerror}") from None
        self.scope, self.timings = scope, timings
        self._clock, self._migrates, self._state = clock, migrates, _DatabaseState()

    def for_scope(self, scope: str) -> Self:
        """Another scope's part of the ledger, on the same connections. Only the original needs closing."""
        other = copy.copy(self)
        other.scope = scope
        return other

    def now(self) -> float:
        """The time by the database's clock, so that replicas agree on when a lease lapses."""
        return self._clock() + self._state.skew

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._run(lambda: self._database.read(work))

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await self._run(lambda: self._database.write(work))

    async def write_grouped(self, work: Callable[[Connection, list[Item]], Sequence[T]], item: Item) -> T:
        return await self._run(lambda: self._database.write_grouped(work, item))

    async def exists(self) -> bool:
        """Whether the ledger has been created. Raises if a newer version has migrated it."""
        return await self.read(_revision) is not None

    def set_clock(self, connection: Connection) -> None:
        if connection.dialect.name == "postgresql":
            before = time.time()
            theirs = connection.execute(text("SELECT date_part('epoch', clock_timestamp())")).scalar_one()
            if time.time() - before < 1:  # a slow answer says little about the time
                self._state.skew = theirs - before

    def close(self) -> None:
        self._database.close()

    async def _run(self, start: Callable[[], Awaitable[T]]) -> T:
        try:
            if not self._state.prepared:
                await self._prepare()
                self._state.prepared = True
            return await start()
        except DatabaseUnavailable:
            self._state.prepared = False  # it may come back empty
            raise
        except DBAPIError as error:
            if self._state.prepared and await self._database.read(_has_all_tables):
                raise LedgerFault(cause_of(error)).with_traceback(error.__traceback__) from None
            self._state.prepared = False
            raise DatabaseUnavailable(f"the database is unusable: {cause_of(error)}") from None

    async def _prepare(self) -> None:
        if self._migrates:
            await self._database.write_grouped(self._migrate, None)  # waiting callers share one run
        else:
            await self._database.read(self.set_clock)

    def _migrate(self, connection: Connection, callers: list[None]) -> list[None]:
        migrate(connection, _MIGRATIONS, _VERSION_TABLE)
        self.set_clock(connection)
        return callers


def _revision(connection: Connection) -> str | None:
    return current_revision(connection, _MIGRATIONS, _VERSION_TABLE)


def _has_all_tables(connection: Connection) -> bool:
    return metadata.tables.keys() <= set(inspect(connection).get_table_names())
