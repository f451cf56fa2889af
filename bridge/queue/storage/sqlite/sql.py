"""Runs the named queries on SQLite. A list is passed as JSON, and a query may have several statements."""

import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from msgspec.structs import asdict
from sqlalchemy import Connection, text
from sqlalchemy.dialects.sqlite import dialect

from bridge import exact_json
from bridge.queue.storage.records import Success
from bridge.queue.storage.sql import Row, Sql, read_queries, table_of

# Most columns of most jobs are null, and sqlite3 searches slowly for an adapter that is not registered.
sqlite3.register_adapter(type(None), {None: None}.get)

# PostgreSQL's spellings, and SQLite's for the same.
_SPELLINGS = {
    r"= ANY\((:\w+)\)": r"IN (SELECT value FROM json_each(\1))",
    r"= ANY\(ARRAY\(": "IN (SELECT * FROM (",
    r"CAST\((\w+) AS json\) -> '(\w+)' ->> '(\w+)'": r"json_extract(\1, '$.\2.\3')",
    r"json_array_elements\(CAST\((:\w+) AS json\)\)": r"json_each(\1)",
    r"unnest\(CAST\((:\w+) AS text\[\]\)\) AS value": r"json_each(\1)",
    r"value ->> (\d)": r"json_extract(value, '$[\1]')",
    r"strpos\(": "instr(",
    r"\s(FOR UPDATE SKIP LOCKED|OFFSET 0)": "",
}


def _translated(query: str) -> str:
    for theirs, ours in _SPELLINGS.items():
        query = re.sub(theirs, ours, query)
    if "VALUES :rows" in query:
        columns = table_of(query).columns.keys()
        names, values = ", ".join(f'"{each}"' for each in columns), ", ".join(f":{each}" for each in columns)
        query = query.replace("VALUES :rows", f"({names}) VALUES ({values})")
    return query


QUERIES = {name: _translated(query) for name, query in read_queries(Path(__file__).parent).items()}


class SqliteSql(Sql):
    """It calls sqlite3 itself, since SQLAlchemy would take longer than most of these queries."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._now: float | None = None
        self._driver = cast(sqlite3.Connection, connection.connection.driver_connection)

    def run(self, name: str, /, **parameters: Any) -> sqlite3.Cursor:
        for key, value in parameters.items():
            if isinstance(value, list):
                parameters[key] = exact_json.dumps(value).decode()
        for statement in QUERIES[name].split(";"):
            result = self._driver.execute(statement, parameters)
        return result

    def dicts(self, name: str, /, **parameters: Any) -> list[dict[str, Any]]:
        result = self.run(name, **parameters)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result]

    def write(self, name: str, records: Sequence[object]) -> None:
        if records:
            statement, values_of = _positional(name)
            self._driver.executemany(statement, map(values_of, records))

    def delete(self, name: str, keys: Sequence[int | str]) -> None:
        if keys:
            self.run(name, keys=keys)

    def now(self) -> float:
        self._now = self._now or time.time()
        return self._now

    def new_seqs(self, count: int) -> Sequence[int]:
        last = self.value("advance_seq", count=count)
        return range(last - count + 1, last + 1)

    def succeed_jobs(self, successes: Sequence[Success], now: float | None) -> Sequence[Row]:
        at = now or self.now()
        self._driver.executemany(QUERIES["succeed_jobs"], [asdict(each) | {"now": at} for each in successes])
        return self.rows(
            "count_succeeded", seqs=self.column("leave_running", seqs=[each.seq for each in successes])
        )


@cache
def _positional(name: str) -> tuple[str, Callable[[object], tuple[Any, ...]]]:
    compiled = text(QUERIES[name]).compile(dialect=dialect())
    return compiled.string, attrgetter(*compiled.positiontup or ())
