"""Opens a PostgreSQL database, and finds out whether its server is up."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from bridge.db.database import Database, cause_of
from bridge.db.engine import parse_url
from bridge.db.postgresql import signed_in

_WRITERS = 2  # one runs Python while the other waits for the server

# A queue can grow faster than PostgreSQL updates its statistics. Every query is written for an index,
# so these settings make the planner use that index, and plan each query only once.
_SETTINGS = {
    **{f"enable_{step}": "off" for step in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")},
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_generic_plan",
}


def open_postgresql(url: str) -> closing[Database]:
    return closing(Database(url, writers=_WRITERS, postgresql_settings=_SETTINGS))


def outage_cause(url: str) -> str | None:
    """Returns why PostgreSQL cannot be reached, or None if it is up, even if it refuses this login."""
    location = parse_url(url)
    _, options = location.get_dialect()().create_connect_args(location)
    try:
        psycopg.connect(**signed_in(options)).close()
    except psycopg.Error as error:
        if isinstance(error, psycopg.OperationalError) and not _takes_connections(options):
            return cause_of(error)
    return None


def _takes_connections(options: Mapping[str, Any]) -> bool:
    """Pings without the URL's TLS options, because a server that cannot meet them is still up."""
    names = ("host", "hostaddr", "port", "service", "user", "dbname", "connect_timeout")
    place = {name: options.get(name) for name in names}
    return pq.PGconn.ping(make_conninfo("", **place).encode()) == pq.Ping.OK
