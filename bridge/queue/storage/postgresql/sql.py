"""Runs the named queries on PostgreSQL. Writes wait for the next query, and share one round trip."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from psycopg import Cursor
from psycopg.rows import dict_row
from sqlalchemy import Connection, text
from sqlalchemy.dialects.postgresql.psycopg import dialect

from bridge.db.database import LostRace
from bridge.db.postgresql import Driver
from bridge.queue.storage.records import Success
from bridge.queue.storage.sql import Row, Sql, read_queries, table_of

_BUSIEST = ("insert_requests", "insert_pending")  # they take an array for each column, which is read faster
_DIALECT = dialect()  # type: ignore[no-untyped-call]


def _compiled(query: str) -> str:
    """Records are passed as one JSON text."""
    if "VALUES :rows" in query:
        rows = f"SELECT * FROM json_populate_recordset(NULL::{table_of(query).name}, :rows)"
        query = query.replace("VALUES :rows", rows)
    return text(query).compile(dialect=_DIALECT).string


QUERIES = {name: _compiled(query) for name, query in read_queries(Path(__file__).parent).items()}
_LOOKS = 20
_STATEMENTS = 1024
_PARAMETER = re.compile(r"%\((\w+)\)")
_ESCAPED_CONTROL = re.compile(rb"\\[bfnrtu]")
Parameters = dict[str, object]
Statement = tuple[str, Parameters]


class PostgresqlSql(Sql):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._now: float | None = None
        self._no_offer_before = -math.inf
        self._may_have_tenants = True
        self._driver = Driver(connection)
        self._unsent: dict[str, Statement] = {}  # by table

    def run(self, name: str, /, **parameters: Any) -> Cursor[Any]:
        self.send()
        self.close()
        for key, value in parameters.items():
            if isinstance(value, list):
                parameters[key] = _array(value)
        return self._driver.execute(QUERIES[name], parameters)

    def dicts(self, name: str, /, **parameters: Any) -> list[dict[str, Any]]:
        cursor = self.run(name, **parameters)
        cursor.row_factory = dict_row
        return cursor.fetchall()

    def write(self, name: str, records: Sequence[object]) -> None:
        if records:
            self._defer(name, _encoder(name)(records))

    def delete(self, name: str, keys: Sequence[int | str]) -> None:
        if keys:
            self._defer(name, (QUERIES[name], {"keys": _array(keys)}))

    def send(self) -> None:
        if self._unsent:
            statements = list(self._unsent.values())
            self._unsent.clear()
            parameters = {
                f"{n}.{key}": value for n, (_, own) in enumerate(statements) for key, value in own.items()
            }
            self._driver.execute(_together(*(query for query, _ in statements)), parameters)

    def send_ahead(self) -> None:
        self._driver.start_pipeline()
        self.send()

    def close(self) -> None:
        self._driver.finish_pipeline()

    def write_unique(self, name: str, records: Sequence[object]) -> None:
        if records and self.run(name, **_encoder(name)(records)[1]).rowcount < len(records):
            raise LostRace

    def now(self) -> float:
        self._now = self._now or self.value("now")
        return self._now

    def new_seqs(self, count: int) -> Sequence[int]:
        [(self._now, seqs, self._may_have_tenants)] = self.rows("new_seqs", count=count)
        return seqs or ()

    def queues_with_tenants(self, queues: list[str]) -> list[str]:
        return super().queues_with_tenants(queues) if self._may_have_tenants else []

    def lock_names(self, names: list[str]) -> None:
        self._now = self.value("lock_names", names=names)

    def lock_signals(self, names: list[str]) -> None:
        self._now = self.value("lock_signals", names=names)

    def lock_rates(self) -> None:
        self._now, self._no_offer_before = self.value("lock_rates"), -math.inf

    def rates_due_an_offer(self, now: float, limit: int) -> list[str]:
        return [] if now < self._no_offer_before else super().rates_due_an_offer(now, limit)

    def lock_jobs(self, seqs: list[int]) -> Sequence[Row]:
        """A job whose row was replaced while we waited for it is missed, so it is looked for again."""
        jobs: list[Row] = []
        missing = set(seqs)
        for _ in range(_LOOKS):
            if not missing:
                return jobs
            [(self._now, locked)] = self.rows("lock_jobs", seqs=list(missing))
            found = self.rows("load_jobs", seqs=list(missing))
            missing = {job[0] for job in found}.difference(locked)
            jobs += [job for job in found if job[0] not in missing]
        raise LostRace

    def succeed_jobs(self, successes: Sequence[Success], now: float | None) -> Sequence[Row]:
        seqs, ids, attempts, results = map(list, zip(*map(msgspec.structs.astuple, successes), strict=True))
        lists = {"seqs": seqs, "ids": ids, "attempts": attempts, "results": results if any(results) else []}
        rows = self.rows("succeed_jobs", **lists, now=now)
        self._now = rows[0][0] if rows else None
        if rows:
            self._no_offer_before = math.inf if rows[0][1] is None else rows[0][1]
        return [row[2:] for row in rows]

    def lock_candidates(self, **parameters: Any) -> Sequence[Row]:
        """Looks further ahead for as long as other claims hold the first jobs."""
        limit = parameters["limit"]
        reach = 2 * limit + 8
        while True:
            rows = self.rows("claim_candidates", reach=reach, **parameters)
            if not rows or rows[-1][0] is not None:
                return rows
            reach *= 8

    def _defer(self, name: str, statement: Statement) -> None:
        if _table_of(name) in self._unsent:
            self.send()  # the parts of one statement run in no set order
        self._unsent[_table_of(name)] = statement


def _array(values: Sequence[Any]) -> object:
    """psycopg takes a microsecond for each item. An array is spelt like JSON, but for control characters."""
    json = msgspec.json.encode(values)
    return list(values) if _ESCAPED_CONTROL.search(json) else f"{{{json[1:-1].decode()}}}"


@cache
def _table_of(name: str) -> str:
    return table_of(QUERIES[name]).name


@cache
def _encoder(name: str) -> Callable[[Sequence[object]], Statement]:
    columns = [str(column.name) for column in table_of(QUERIES[name]).columns]
    values_of = attrgetter(*columns)
    row = msgspec.defstruct("Row", [(column, Any, None) for column in columns], omit_defaults=True, gc=False)

    def as_rows(records: Sequence[object]) -> Statement:
        rows = msgspec.json.encode(list(starmap(row, map(values_of, records))))
        return QUERIES[name], {"rows": rows.decode()}

    def as_arrays(records: Sequence[object]) -> Statement:
        nulls, arrays = (None,) * len(records), zip(*map(values_of, records), strict=True)
        given = {key: _array(each) for key, each in zip(columns, arrays, strict=True) if each != nulls}
        return _insert_arrays(name, *given), given

    return as_arrays if name in _BUSIEST else as_rows


@lru_cache(_STATEMENTS)
def _insert_arrays(name: str, *columns: str) -> str:
    """Most columns of most jobs are null, and those are left out."""
    table = table_of(QUERIES[name])
    arrays = (f"unnest(CAST(%({each})s AS {table.c[each].type.compile(_DIALECT)}[]))" for each in columns)
    return f"INSERT INTO {table.name} ({', '.join(columns)}) SELECT {', '.join(arrays)}"


@lru_cache(_STATEMENTS)
def _together(*queries: str) -> str:
    """One statement, in which each parameter has its query's number in front."""
    *others, last = (_PARAMETER.sub(rf"%({n}.\1)", query) for n, query in enumerate(queries))
    parts = ", ".join(f"part{n} AS ({query})" for n, query in enumerate(others))
    return f"WITH {parts} {last}" if parts else last
