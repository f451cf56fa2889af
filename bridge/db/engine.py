"""Engines for SQLite and PostgreSQL, set up to be durable and never to hang."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from bridge.db.sqlite_files import SqliteFiles
from bridge.db.url_checks import check_postgresql, check_sqlite
from bridge.extras import require_extra

ENTRA_OPTION = "sbridge_entra"

_SQLITE_WAIT_SECONDS = 30
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ValueError("use postgresql://user:password@host/name or sqlite:///path") from None
    backend = url.drivername.partition("+")[0]
    if backend in ("postgresql", "postgres"):
        if "@" in f"{url.host}{url.database}":  # it is the password's, whose tail must not pass for a host
            url = make_url(text.replace("@", "%40", text.count("@") - 1))
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    if backend != "sqlite":
        raise ValueError("the URL must start with postgresql:// or sqlite:///")
    if url.database in (None, "", ":memory:"):
        raise ValueError("SQLite needs a file, as in sqlite:///path")
    return url.set(drivername="sqlite")


def _checked(text: str, info: ValidationInfo) -> str:
    """The URL carries the setting `database_entra` along, which its settings must declare before it."""
    url = parse_url(text)
    (check_sqlite if url.drivername == "sqlite" else check_postgresql)(url)
    if not info.data.get("database_entra"):
        return text
    if url.drivername == "sqlite" or url.password or "password" in url.query or not url.username:
        raise ValueError("to sign in with Entra, give postgresql://user@host/name, with no password")
    require_extra("entra", "azure.identity", "signing in to PostgreSQL with Entra")
    is_local = url.host in (None, "localhost", "127.0.0.1", "::1")
    options = {"sslmode": "prefer" if is_local else "require", **url.query, ENTRA_OPTION: "true"}
    return url.set(query=options).render_as_string()


DatabaseUrl = Annotated[str, AfterValidator(_checked)]


def open_engine(text: str, postgresql_settings: Mapping[str, str] | None = None) -> Engine:
    """Connects lazily. On SQLite, the execution option `writes=True` takes the write lock at BEGIN."""
    url = parse_url(text)
    if url.drivername != "sqlite":
        from bridge.db.postgresql import open_postgresql  # it needs the postgres extra

        return open_postgresql(url, postgresql_settings or {})
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    options = {"timeout": _SQLITE_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}
    engine = create_engine(url, hide_parameters=True, connect_args=options)
    event.listen(engine, "do_connect", SqliteFiles(str(url.database)).create_private)
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def empty_write_ahead_log(engine: Engine) -> None:
    """Gives its space back, unless a reader is in the way or the disk is too full even for that."""
    with suppress(sqlite3.Error), closing(engine.raw_connection()) as connection:
        connection.execute("PRAGMA busy_timeout = 100")
        try:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            connection.execute(f"PRAGMA busy_timeout = {_SQLITE_WAIT_SECONDS * 1000}")


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Switching a new file to WAL ignores the busy timeout, and replicas start together.
    deadline = time.monotonic() + _SQLITE_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA schema_version").close()  # the first read opens the write-ahead log


def _begin_sqlite(connection: Connection) -> None:
    # A deferred transaction that later writes fails at once instead of waiting its turn.
    writes = connection.get_execution_options().get("writes")
    connection.connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
