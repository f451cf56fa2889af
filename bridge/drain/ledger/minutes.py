"""Each route's last hour, minute by minute, for the page's chart."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, text

from bridge.drain.ledger.schema import minutes

_SHOWN = 60
_IS_LARGER = "excluded.backlog >= coalesce(stored.backlog, 0)"
_ADD = text(f"""
    INSERT INTO {minutes.name} AS stored
        (scope, minute, accepted, failed, dead_lettered, backlog, backlog_exact)
    VALUES (:scope, :minute, :accepted, :failed, :dead_lettered, :backlog, :backlog_exact)
    ON CONFLICT (scope, minute) DO UPDATE SET accepted = stored.accepted + excluded.accepted,
        failed = stored.failed + excluded.failed,
        dead_lettered = stored.dead_lettered + excluded.dead_lettered,
        backlog = CASE WHEN {_IS_LARGER} THEN excluded.backlog ELSE stored.backlog END,
        backlog_exact = CASE WHEN {_IS_LARGER} THEN excluded.backlog_exact ELSE stored.backlog_exact END""")


class Minute(NamedTuple):
    minute: int
    accepted: int = 0
    failed: int = 0  # POSTs
    dead_lettered: int = 0
    backlog: int | None = None
    backlog_exact: bool = True


def add_to_minutes(connection: Connection, by_scope: Mapping[str, Minute]) -> None:
    if by_scope:  # sorted, so that replicas take their row locks in one order
        connection.execute(
            _ADD, [each._asdict() | {"scope": scope} for scope, each in sorted(by_scope.items())]
        )


def read_last_hour(connection: Connection, scope: str, now: float) -> list[Minute]:
    hour = range(int(now // 60) - _SHOWN + 1, int(now // 60) + 1)
    query = select(*minutes.c[Minute._fields]).where(minutes.c.scope == scope, minutes.c.minute >= hour.start)
    found = {row.minute: Minute(*row) for row in connection.execute(query)}
    return [found.get(minute) or Minute(minute) for minute in hour]


def prune_minutes(connection: Connection, now: float) -> None:
    connection.execute(delete(minutes).where(minutes.c.minute < int(now // 60) - _SHOWN))
