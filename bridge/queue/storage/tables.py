"""What one transaction has loaded and changed in a table. `flush` writes it in one or two statements."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Generic, TypeVar

from bridge.queue.storage.records import BatchRow, JobRow, Rate, Receipt, Recurring, Slot, Worker
from bridge.queue.storage.sql import Row, Sql, quoted

R = TypeVar("R", Slot, Rate, BatchRow, Receipt, Recurring, Worker)


def columns_of(record: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(record))


class Table(Generic[R]):
    """Records by id. The caller holds the lock that guards them."""

    def __init__(self, sql: Sql, name: str, record: type[R]) -> None:
        self._sql, self._name = sql, name
        self._record: type[R] = record
        self._known: dict[str, R | None] = {}
        self.changed: dict[str, R] = {}

    def load(self, ids: Iterable[str | None]) -> None:
        if wanted := {key for key in ids if key and key not in self._known}:
            self._known.update(dict.fromkeys(wanted))
            select = f"SELECT {quoted(columns_of(self._record))} FROM {self._name} WHERE id IN texts(:ids)"
            for row in self._sql.rows(select, ids=list(wanted)):
                self._known[row[0]] = self._record(*row)

    def get(self, key: str) -> R | None:
        """Returns None if there is no such row. Raises `KeyError` if the id was not loaded first."""
        return self._known[key]

    def save(self, record: R) -> None:
        self._known[record.id] = self.changed[record.id] = record

    def delete(self, ids: list[str]) -> None:
        if ids:
            self._sql.run(f"DELETE FROM {self._name} WHERE id IN texts(:ids)", ids=ids)
        for key in ids:
            self._known[key] = None
            self.changed.pop(key, None)

    def flush(self) -> None:
        if self.changed:
            columns = columns_of(self._record)
            assignments = ", ".join(f'"{name}" = excluded."{name}"' for name in columns[1:])
            rows = sorted(map(attrgetter(*columns), self.changed.values()))
            self._sql.insert(self._name, columns, rows, f"ON CONFLICT (id) DO UPDATE SET {assignments}")
            self.changed.clear()


_ALL = columns_of(JobRow)
_LOADED = _ALL[: _ALL.index("timeout")]
_STATE = ("run_at", *_LOADED[_LOADED.index("status") :])
_UPDATED = ("seq", *_STATE, "args", "later_calls", "result", "error", "error_type")
_ASSIGNMENTS = ", ".join(
    [
        *(f"{name} = new.{name}" for name in _STATE),
        *(f"{name} = coalesce(new.{name}, old.{name})" for name in ("args", "result", "error")),
        "error_type = CASE WHEN new.error IS NULL THEN old.error_type ELSE new.error_type END",
        "later_calls = coalesce(old.later_calls || new.later_calls, old.later_calls, new.later_calls)",
    ]
)
JOB_COLUMNS = ", ".join(f"job.{name}" for name in _LOADED)


class JobTable:
    """Jobs by `seq`. Each is loaded once, so that every step of a transaction sees the others' changes."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._known: dict[int, JobRow] = {}
        self._changed: dict[int, JobRow] = {}
        self._new: dict[int, JobRow] = {}
        self._free_seqs: Iterator[int] = iter(())
        self._last_seq = 0

    def select(self, statement: str, /, **parameters: object) -> list[JobRow]:
        """The statement selects `JOB_COLUMNS`."""
        return self.adopt(self._sql.rows(statement, **parameters))

    def adopt(self, rows: Iterable[Row]) -> list[JobRow]:
        return [self._known.setdefault(row[0], JobRow(*row)) for row in rows]

    def get(self, seq: int) -> JobRow | None:
        return self._known.get(seq)

    def reserve(self, count: int) -> None:
        """Numbers for the next `count` new jobs, in one round trip."""
        if self._sql.postgresql:
            take = "SELECT array_agg(nextval('queue_job_seq')) FROM generate_series(1, :count::integer)"
            seqs = self._sql.value(take, count=count) or ()
        else:
            last = self._last_seq or self._sql.value("SELECT coalesce(max(seq), 0) FROM queue_jobs")
            self._last_seq = last + count
            seqs = range(last + 1, last + count + 1)
        self._free_seqs = iter(seqs)

    def next_seq(self) -> int:
        return next(self._free_seqs)

    def add(self, job: JobRow) -> None:
        self._known[job.seq] = self._new[job.seq] = job

    def save(self, job: JobRow) -> None:
        if job.seq not in self._new:
            self._changed[job.seq] = job

    def flush(self) -> None:
        # Updates go first: one may free the coalescing key that a new job takes.
        changed, new = list(self._changed.values()), list(self._new.values())
        self._sql.update("queue_jobs", _UPDATED, list(map(attrgetter(*_UPDATED), changed)), _ASSIGNMENTS)
        self._sql.insert("queue_jobs", _ALL, list(map(attrgetter(*_ALL), new)))
        for job in changed + new:
            job.args = job.later_calls = job.result = job.error = None
        self._changed.clear()
        self._new.clear()
