"""The queue on PostgreSQL, which any number of services may share."""

from bridge.queue.storage.backend import Backend
from bridge.queue.storage.postgresql.opening import open_postgresql, outage_cause
from bridge.queue.storage.postgresql.sql import PostgresqlSql
from bridge.queue.storage.postgresql.wakeups import announce, listen

BACKEND = Backend(open_postgresql, PostgresqlSql, 64, outage_cause, (announce, listen))
