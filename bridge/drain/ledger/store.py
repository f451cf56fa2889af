"""One scope's part of the ledger's database: transactions, the clock and migrations."""

import copy
import statistics
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError

from bridge.db.database import Database, DatabaseUnavailable, cause_of
from bridge.db.migrate import current_revision, latest_revision, migrate
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.ledger.schema import metadata
from bridge.errors import BridgeError
from bridge.settings import SettingsError

T = TypeVar("T")
Item = TypeVar("Item")

_MIGRATIONS = Path(__file__).with_name("migrations")
_VERSION_TABLE = "bridge_version"
_STARTED_AT = time.time() - time.monotonic()
_READ_CLOCK = text("SELECT date_part('epoch', clock_timestamp())")
_CLOCK_READINGS = 61  # about two minutes of heartbeats
# A plan made while the ledger is small would go on scanning it whole until statistics catch up.
_POSTGRESQL_SETTINGS = {
    "plan_cache_mode": "force_custom_plan",
    "jit": "off",
    **{f"enable_{step}": "off" for step in ("seqscan", "hashjoin", "mergejoin")},
}


class LedgerFault(Exception):
    """A bug, such as a broken constraint. It replaces the driver's error, which may quote a row."""


class OlderLedger(BridgeError):
    """A command that only reads never migrates, since an older bridge could not start again afterwards."""


@dataclass
class _DatabaseState:
    prepared: bool = False
    skew: float = 0  # of its clock from `_steady_time`
    skews: deque[float] = field(default_factory=lambda: deque(maxlen=_CLOCK_READINGS))


def _steady_time() -> float:
    """The wall clock as it would be if nobody had set it since this process started."""
    return _STARTED_AT + time.monotonic()


class Ledger:
    """An outage comes out as DatabaseUnavailable, and so does a database without the ledger's tables.

    It migrates on first use, unless `migrates` is false.
    """

    def __init__(
        self,
        url: str,
        scope: str,
        clock: Callable[[], float] = _steady_time,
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
        """Whether the ledger has been created. Raises if it is of another version."""
        return await self.read(_exists)

    def set_clock(self, connection: Connection) -> None:
        """Follows the median of the latest readings, so that a clock that is briefly wrong does no harm."""
        theirs = time.time()
        if connection.dialect.name == "postgresql":
            asked_at, reading = theirs, connection.execute(_READ_CLOCK).scalar_one()
            # A reading from during the call agrees with our clock, however slow the call was.
            now = time.time()
            theirs = min(max(now, reading), reading + now - asked_at)
        skews = self._state.skews
        skews.extend([round(theirs - _steady_time(), 2)] * (1 if skews else _CLOCK_READINGS))
        self._state.skew = statistics.median(skews)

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


def _exists(connection: Connection) -> bool:
    revision = current_revision(connection, _MIGRATIONS, _VERSION_TABLE)
    if revision not in (None, latest_revision(_MIGRATIONS)):
        raise OlderLedger(
            "the ledger is of an older version: start this version's bridge, which migrates it, "
            "or use the older `sbridge`"
        )
    return revision is not None


def _has_all_tables(connection: Connection) -> bool:
    return metadata.tables.keys() <= set(inspect(connection).get_table_names())
