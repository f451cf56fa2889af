"""What the queue needs from a kind of database. Each folder beside this file provides one `Backend`."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from bridge.db.database import Database
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.wakeups import Wakeups
from bridge.queue.timings import Timings


@dataclass(frozen=True)
class Backend:
    open: Callable[[str], AbstractContextManager[Database]]
    sql: type[Sql]
    shards: int = 1  # of the rows that every transaction writes, so that writers do not wait for each other
    outage_cause: Callable[[str], str | None] = lambda url: None  # why the server of a URL is not up yet
    wakeup_loops: Sequence[Callable[[Database, Wakeups, Timings], Awaitable[None]]] = ()  # between services
