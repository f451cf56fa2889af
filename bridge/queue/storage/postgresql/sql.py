"""Runs the named queries on PostgreSQL. Writes wait for the next query, and share one round trip."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection, CursorResult, text
from sqlalchemy.dialects.postgresql.psycopg import dialect

from bridge.db.database import LostRace
from bridge.db.postgresql import Pipeline
from bridge.queue.storage.records import Success
from bridge.queue.storage.schema import metadata
from bridge.queue.storage.sql import Row, Sql, read_queries

QUERIES = {
    name: text(query).compile(dialect=dialect()).string  # type: ignore[no-untyped-call]
    for name, query in read_queries(Path(__file__).parent).items()
}
_LOOKS = 20
_PLAIN_ITEMS = re.compile(r"[0-9a-f,]+")


class PostgresqlSql(Sql):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._now: float | None = None
        self._pipeline: Pipeline | None = None
        self._unsent: dict[str, tuple[str, object]] = {}  # by table, a query's name and its one parameter

    def run(self, name: str, /, **parameters: Any) -> CursorResult[Any]:
        self.send()
        self.close()
        for key, value in parameters.items():
            if isinstance(value, list):
                parameters[key] = _array(value)
        return self._connection.exec_driver_sql(QUERIES[name], parameters)

    def write(self, name: str, records: Sequence[object]) -> None:
        if records:
            self._defer(name, _encoder(name)(records))

    def delete(self, name: str, keys: Sequence[int | str]) -> None:
        if keys:
            self._defer(name, _array(keys))

    def send(self) -> None:
        if self._unsent:
            parameters = dict(self._unsent.values())
            self._unsent.clear()
            self._connection.exec_driver_sql(_together(*parameters), parameters)

    def send_ahead(self) -> None:
        self._pipeline = self._pipeline or Pipeline(self._connection)
        self.send()

    def close(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            pipeline.finish()

    def write_unique(self, name: str, records: Sequence[object], /, **parameters: Any) -> None:
        if records and self.run(name, rows=_encoder(name)(records), **parameters).rowcount < len(records):
            raise LostRace

    def now(self) -> float:
        self._now = self._now or self.value("now")
        return self._now

    def new_seqs(self, count: int) -> Sequence[int]:
        [(self._now, seqs)] = self.rows("new_seqs", count=count)
        return seqs or ()

    def lock_names(self, names: list[str]) -> None:
        self._now = self.value("lock_names", names=names)

    def lock_rates(self) -> None:
        self._now = self.value("lock_rates")

    def lock_jobs(self, seqs: list[int], *, mostly_running: bool) -> Sequence[Row]:
        """A job whose row was replaced while we waited for it is missed, so it is looked for again."""
        jobs: list[Row] = []
        if mostly_running and (rows := self.rows("lock_running_jobs", seqs=seqs)):
            self._now, jobs = rows[-1][0], [row[1:] for row in rows]
        missing = set(seqs).difference(job[0] for job in jobs)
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
        return [row[1:] for row in rows]

    def lock_candidates(self, **parameters: Any) -> Sequence[Row]:
        """Looks further ahead for as long as other claims hold the first jobs."""
        limit = parameters["limit"]
        reach = 2 * limit + 8
        while True:
            rows = self.rows("claim_candidates", reach=reach, **parameters)
            if not rows or rows[-1][0] is not None:
                return rows
            reach *= 8

    def _defer(self, name: str, parameter: object) -> None:
        if _table_of(name) in self._unsent:
            self.send()  # the parts of one statement run in no set order
        self._unsent[_table_of(name)] = name, parameter


def _array(values: Sequence[Any]) -> object:
    """psycopg takes a microsecond for each item, so lists of numbers and of hashes are spelt here."""
    literal = ",".join(map(str, values))
    plain = _PLAIN_ITEMS.fullmatch(literal) and literal.count(",") == len(values) - 1 and "" not in values
    return f"{{{literal}}}" if plain else values


@cache
def _table_of(name: str) -> str:
    return str(re.findall(r"queue_\w+", QUERIES[name])[0])


@cache
def _encoder(name: str) -> Callable[[Sequence[object]], str]:
    """Writes records as the JSON of their table's rows, without the nulls."""
    columns = [str(column.name) for column in metadata.tables[_table_of(name)].columns]
    row = msgspec.defstruct("Row", [(column, Any, None) for column in columns], omit_defaults=True, gc=False)
    values_of = attrgetter(*columns)
    return lambda records: msgspec.json.encode(list(starmap(row, map(values_of, records)))).decode()


@cache
def _together(*names: str) -> str:
    """One statement, in which each query's parameter has that query's name."""
    *others, last = (re.sub(r"%\((rows|keys)\)", f"%({name})", QUERIES[name]) for name in names)
    parts = ", ".join(f"{name} AS ({query})" for name, query in zip(names, others, strict=False))
    return f"WITH {parts} {last}" if parts else last
