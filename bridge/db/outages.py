"""Tells an outage of the database from a fault of ours, such as a broken constraint or a wrong query."""

import sqlite3

from sqlalchemy.exc import DBAPIError, OperationalError

_SQLITE_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
# Idle in a transaction too long, read-only after a failover, and a privilege that was taken away.
_REFUSED = ("25P03", "25006", "42501")
_PAST_A_LIMIT = "54"  # such as a value that is too long for its index


def is_outage(error: DBAPIError) -> bool:
    if isinstance(error.orig, sqlite3.Error):  # its OperationalError also covers mistakes in a query
        return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
    state = getattr(error.orig, "sqlstate", None) or ""
    operational = isinstance(error, OperationalError) and not state.startswith(_PAST_A_LIMIT)
    return operational or error.connection_invalidated or state in _REFUSED
