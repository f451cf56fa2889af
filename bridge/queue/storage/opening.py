"""Opens the queue's database: claims a SQLite file, tunes the sessions and brings the tables up to date."""

import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from sqlalchemy import event
from sqlalchemy.exc import DBAPIError

from bridge.db.database import Database, DatabaseUnavailable, cause_of
from bridge.db.engine import parse_url
from bridge.db.migrate import migrate
from bridge.db.sqlite_files import make_private
from bridge.errors import BridgeError

_MIGRATIONS = Path(__file__).parent / "migrations"

# A queue can grow faster than PostgreSQL updates its statistics. Every query is written for an index,
# so these settings make the planner use that index, and plan each query only once.
_POSTGRESQL_SETTINGS = {
    **{f"enable_{step}": "off" for step in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")},
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_generic_plan",
}
_SQLITE_SESSION = "PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 8000"


def outage_cause(url: str) -> str | None:
    """Returns why PostgreSQL cannot be reached, or None if it is up, even if it refuses this login."""
    location = parse_url(url)
    if location.drivername == "sqlite":
        return None
    _, options = location.get_dialect()().create_connect_args(location)
    try:
        psycopg.connect(**options).close()
    except psycopg.Error as error:
        if isinstance(error, psycopg.OperationalError) and not _takes_connections(options):
            return cause_of(error)
    return None


def _takes_connections(options: Mapping[str, Any]) -> bool:
    """Pings without the URL's TLS options, because a server that cannot meet them is still up."""
    names = ("host", "hostaddr", "port", "service", "user", "dbname", "connect_timeout")
    place = {name: options.get(name) for name in names}
    return pq.PGconn.ping(make_conninfo("", **place).encode()) == pq.Ping.OK


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    location = parse_url(url)
    with ExitStack() as stack:
        if location.drivername == "sqlite":
            stack.enter_context(_only_service(str(location.database)))
        database = stack.enter_context(closing(Database(url, postgresql_settings=_POSTGRESQL_SETTINGS)))
        if location.drivername == "sqlite":
            event.listen(database.engine, "connect", _tune_sqlite)
        try:
            await database.write(lambda connection: migrate(connection, _MIGRATIONS, "queue_version"))
        except (DBAPIError, DatabaseUnavailable) as error:
            cause = cause_of(error)
            raise BridgeError(f"cannot set up the database of QUEUE_DATABASE_URL: {cause}") from None
        yield database


@contextmanager
def _only_service(path: str) -> Iterator[None]:
    file = Path(path).resolve()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock = file.with_name(f"{file.name}.lock").open("w")
    except OSError as error:
        raise BridgeError(f"cannot write beside {file}: {error.strerror}; set QUEUE_DATABASE_URL") from None
    with lock:
        make_private(Path(lock.name))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BridgeError(
                f"another queue service is using {file}; to run several, set QUEUE_DATABASE_URL to PostgreSQL"
            ) from None
        yield


def _tune_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.executescript(_SQLITE_SESSION)
