"""Opens the queue's database and brings its tables up to date."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from bridge.db.database import Database, DatabaseUnavailable, cause_of
from bridge.db.engine import parse_url
from bridge.db.migrate import migrate
from bridge.errors import BridgeError
from bridge.queue.storage import sqlite
from bridge.queue.storage.backend import Backend

MIGRATIONS = Path(__file__).parent / "migrations"


def backend_of(url: str) -> Backend:
    if parse_url(url).get_backend_name() == "sqlite":
        return sqlite.BACKEND
    from bridge.queue.storage import postgresql  # it needs the postgres extra

    return postgresql.BACKEND


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    with backend_of(url).open(url) as database:
        try:
            await database.write(lambda connection: migrate(connection, MIGRATIONS, "queue_version"))
        except (DBAPIError, DatabaseUnavailable) as error:
            cause = cause_of(error)
            raise BridgeError(f"cannot set up the database of QUEUE_DATABASE_URL: {cause}") from None
        yield database
