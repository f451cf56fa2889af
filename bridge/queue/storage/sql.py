"""One spelling of SQL for both databases.

Statements take `:name` parameters, and these additions:

    x IN numbers(:list), x IN texts(:list)    a list is one parameter, so the text never varies
    FROM texts(:list) AS t                    a table with the column `value`
    x IN each[SELECT ...]                     a subquery to run once for each row of the tables before it
    FOR UPDATE ...                            at the end; SQLite has one writer and needs no row locks
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import orjson
from sqlalchemy import Connection, CursorResult

Row = Sequence[Any]

_POSTGRESQL = (
    (r"IN numbers\((:\w+)\)", r"= ANY(ARRAY(SELECT json_array_elements_text(\1)::bigint))"),
    (r"IN texts\((:\w+)\)", r"= ANY(ARRAY(SELECT json_array_elements_text(\1)))"),
    (r"texts\(", "json_array_elements_text("),
    (r"IN each\[([^]]*)]", r"= ANY(ARRAY(\1))"),
    (r"(?<!:):(\w+)", r"%(\1)s"),
)
_SQLITE = (
    (r"IN (?:numbers|texts)\((:\w+)\)", r"IN (SELECT value FROM json_each(\1))"),
    (r"texts\(", "json_each("),
    (r"IN each\[([^]]*)]", r"IN (\1)"),
    (r"FOR UPDATE( OF \w+)?( SKIP LOCKED)?", ""),
)


@cache
def _translate(statement: str, postgresql: bool) -> str:
    for pattern, replacement in _POSTGRESQL if postgresql else _SQLITE:
        statement = re.sub(pattern, replacement, statement)
    return statement


def next_lane(condition: str) -> str:
    """The `seq` of a job in the queue and kind that follow those of `lanes`, in two seeks at most.

    Given `(queue, kind) > (...)`, SQLite would walk through all the jobs that are equal.
    """
    jobs = f"SELECT seq FROM queue_jobs WHERE {condition}"
    return f"""coalesce(
        ({jobs} AND queue = lanes.queue AND kind > lanes.kind ORDER BY kind LIMIT 1),
        ({jobs} AND queue > lanes.queue ORDER BY queue, kind LIMIT 1))"""


def quoted(columns: Sequence[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


class Sql:
    """On PostgreSQL, `insert` and `update` wait for the next statement or `send`, and share a round trip."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.postgresql = connection.dialect.name == "postgresql"
        self._unsent: dict[str, tuple[str, list[dict[str, Any]]]] = {}  # by table

    def run(self, statement: str, /, **parameters: Any) -> CursorResult[Any]:
        self.send()
        for name, value in parameters.items():
            if isinstance(value, list):
                parameters[name] = orjson.dumps(value).decode()
        return self._connection.exec_driver_sql(_translate(statement, self.postgresql), parameters)

    def rows(self, statement: str, /, **parameters: Any) -> Sequence[Row]:
        return self.run(statement, **parameters).all()

    def dicts(self, statement: str, /, **parameters: Any) -> list[dict[str, Any]]:
        names = tuple((result := self.run(statement, **parameters)).keys())
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def column(self, statement: str, /, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **parameters)]

    def value(self, statement: str, /, **parameters: Any) -> Any:
        return self.run(statement, **parameters).scalar()

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], on_conflict: str = "") -> None:
        if not rows:
            return
        names = quoted(columns)
        if self.postgresql:
            source = f"SELECT {names} FROM json_populate_recordset(NULL::{table}, :{table})"
            self._defer(table, f"INSERT INTO {table} ({names}) {source} {on_conflict}", columns, rows)
        else:
            marks = ", ".join("?" * len(columns))
            self._many(f"INSERT INTO {table} ({names}) VALUES ({marks}) {on_conflict}", rows)

    def update(self, table: str, columns: Sequence[str], rows: Sequence[Row], assignments: str) -> None:
        """The first column is the key. In `assignments`, `new.x` is a row's value and `old.x` the stored."""
        if not rows:
            return
        statement = f"UPDATE {table} AS old SET {assignments}"
        where = f"WHERE old.{columns[0]} = new.{columns[0]}"
        if self.postgresql:
            source = f"FROM json_populate_recordset(NULL::{table}, :{table}) AS new"
            self._defer(table, f"{statement} {source} {where}", columns, rows)
        else:
            self._many(_numbered(f"{statement} {where}", tuple(columns)), rows)

    def send(self) -> None:
        if self._unsent:
            unsent, self._unsent = self._unsent, {}
            writes = ", ".join(f"to_{table} AS ({statement})" for table, (statement, _) in unsent.items())
            self.run(f"WITH {writes} SELECT", **{table: rows for table, (_, rows) in unsent.items()})

    def _defer(self, table: str, statement: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        if table in self._unsent:
            self.send()  # the parts of one statement run in no set order
        objects = [
            {c: value for c, value in zip(columns, row, strict=True) if value is not None} for row in rows
        ]
        self._unsent[table] = statement, objects

    def _many(self, statement: str, rows: Sequence[Row]) -> None:
        self._connection.exec_driver_sql(statement, list(rows))


@cache
def _numbered(statement: str, columns: tuple[str, ...]) -> str:
    return re.sub(r"new\.(\w+)", lambda found: f"?{columns.index(found[1]) + 1}", statement)
