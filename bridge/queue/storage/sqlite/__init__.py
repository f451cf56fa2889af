"""The queue on SQLite: one service, with one writer."""

from bridge.queue.storage.backend import Backend
from bridge.queue.storage.sqlite.opening import open_sqlite
from bridge.queue.storage.sqlite.sql import SqliteSql

BACKEND = Backend(open_sqlite, SqliteSql)
