"""Finds mistakes in a database URL without connecting, since a failed connection looks like an outage.

Each check raises `ValueError`, whose text names an option and never its value.
"""

import re
from pathlib import Path
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError

from bridge.extras import require_extra

_SQLITE_OPTIONS = {"timeout", "cached_statements", "check_same_thread"}
# libpq reads these only once it has a socket.
_WHOLE_NUMBERS = (
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
)


def check_sqlite(url: URL) -> None:
    if unknown := url.query.keys() - _SQLITE_OPTIONS:
        raise ValueError(f"SQLite takes no option {min(unknown)!r} here")
    _driver_options(url, "sqlite:///relative/path or sqlite:////absolute/path")
    file = Path(str(url.database))
    if str(url.database).endswith("/") or (file.exists() and not file.is_file()):
        raise ValueError("SQLite needs a file, not a folder, as in sqlite:///folder/name.db")


def check_postgresql(url: URL) -> None:
    require_extra("postgres", "psycopg", "a PostgreSQL URL")
    from psycopg import conninfo, pq

    options = _driver_options(url, "postgresql://user:password@host:5432/name")
    if unknown := url.query.keys() - {option.keyword.decode() for option in pq.Conninfo.get_defaults()}:
        raise ValueError(f"PostgreSQL has no option {min(unknown)!r}; for TLS, use sslmode=require")
    ports = str(options.get("port", "")).split(",")
    if url.port == 0 or not all(port.isdecimal() and 0 < int(port) < 2**16 for port in ports if port):
        raise ValueError("the port must be from 1 to 65535")
    for name in _WHOLE_NUMBERS:
        if not re.fullmatch(r"-?[0-9]{1,9}", str(options.get(name, 0))):
            raise ValueError(f"{name} must be a whole number")
    if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?", str(options["connect_timeout"])):
        raise ValueError("connect_timeout must be a number")
    authority = options.get("sslrootcert", "system")
    if "verify" in options.get("sslmode", "") and authority != "system" and not Path(authority).is_file():
        raise ValueError("the file of sslrootcert does not exist")
    # libpq checks the other values first, and then gives up at port 0 before it opens a socket.
    nowhere = conninfo.make_conninfo("", **options | {"port": 0}).encode()
    if pq.PGconn.ping(nowhere) == pq.Ping.NO_ATTEMPT:
        raise ValueError(pq.PGconn.connect_start(nowhere).error_message.decode().partition(": ")[0])


def _driver_options(url: URL, form: str) -> dict[str, Any]:
    if repeated := [name for name, value in url.query.items() if name != "host" and isinstance(value, tuple)]:
        raise ValueError(f"the option {repeated[0]!r} is given twice")
    try:
        return dict(url.get_dialect()().create_connect_args(url)[1])
    except (ArgumentError, ValueError):
        raise ValueError(f"its host, port or options cannot be read; use {form}") from None
