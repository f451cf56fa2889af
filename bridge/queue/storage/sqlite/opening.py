"""Opens a SQLite file that no other queue service is using."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import event

from bridge.db.database import Database
from bridge.db.engine import parse_url
from bridge.db.sqlite_files import make_private
from bridge.errors import BridgeError


@contextmanager
def open_sqlite(url: str) -> Iterator[Database]:
    with _only_service(str(parse_url(url).database)), closing(Database(url)) as database:
        event.listen(database.engine, "connect", _tune)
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


def _tune(connection: sqlite3.Connection, _record: object) -> None:
    connection.executescript("PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 8000")
