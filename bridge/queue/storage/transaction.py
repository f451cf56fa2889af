"""One write: it locks what it needs, works on plain values, and writes back in a few statements.

SQLite has one writer, so there the locks do nothing. PostgreSQL's are taken in this order:

1. names (batches, concurrency keys, coalescing keys, idempotency keys), sorted, in one statement;
2. the rows of jobs, sorted;
3. the one lock of all rate limits, whose holder skips locked jobs and never waits for them;
4. the counters.

A name that only turns up later, such as a callback's concurrency key, is locked out of order.
If that deadlocks, PostgreSQL ends one of the transactions, and it is run again.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from bridge.jobs.policies import RateLimit
from bridge.queue.storage.records import BatchRow, JobRow, Rate, Receipt, Recurring, Slot, Worker
from bridge.queue.storage.sql import Row, Sql
from bridge.queue.storage.tables import JOB_COLUMNS, JobTable, Table

Clock = Callable[[], float]
Lane = tuple[str, str]  # a queue and a kind

_LOCK_SPACE = 0x5B_0E0E
_DATABASE_TIME = "extract(epoch FROM clock_timestamp())::float8"
# Names share 512 locks, because the server's lock table is small.
_TAKE_LOCKS = f"""count(pg_advisory_xact_lock({_LOCK_SPACE}, stripe)) FROM (
    SELECT DISTINCT hashtext(name) & 511 AS stripe FROM ({{}}) AS names (name)
    WHERE name IS NOT NULL ORDER BY stripe) AS stripes"""
_LOCK_NAMES = f"SELECT {_DATABASE_TIME}, {_TAKE_LOCKS.format('SELECT value FROM texts(:names)')}"
_LOCK_RATES = f"SELECT {_DATABASE_TIME} FROM pg_advisory_xact_lock({_LOCK_SPACE}, -1)"
_JOBS = "FROM queue_jobs job WHERE seq IN numbers(:seqs)"
# The subquery runs before the first row is read, and FOR UPDATE then gives each row's latest version.
_LOCK_JOBS = f"""
    SELECT {_DATABASE_TIME}, {JOB_COLUMNS} {_JOBS}
    AND (SELECT {_TAKE_LOCKS.format(f"SELECT unnest(ARRAY[slot, batch_id]) {_JOBS}")}) >= 0
    ORDER BY seq FOR UPDATE"""


def current_time(sql: Sql, clock: Clock | None) -> float:
    """Services that share a database share its clock."""
    if clock:
        return clock()
    return float(sql.value(f"SELECT {_DATABASE_TIME}")) if sql.postgresql else time.time()


@dataclass(slots=True)
class AfterCommit:
    """What the service acts on once the transaction has committed."""

    ready: set[Lane] = field(default_factory=set)
    next_due_in: float = math.inf
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)


class Transaction:
    def __init__(self, sql: Sql, clock: Clock | None, shard: int) -> None:
        self.sql, self._clock, self._shard = sql, clock, shard
        self._now: float | None = None
        self._locked: set[str | None] = {None}
        self._rates_locked = False
        self.jobs = JobTable(sql)
        self.slots = Table(sql, "queue_slots", Slot)
        self.rates = Table(sql, "queue_rates", Rate)
        self.batches = Table(sql, "queue_batches", BatchRow)
        self.receipts = Table(sql, "queue_receipts", Receipt)
        self.recurring = Table(sql, "queue_recurring", Recurring)
        self._workers = Table(sql, "queue_workers", Worker)
        self.rate_changes: dict[str, tuple[RateLimit, bool]] = {}  # the policy, and whether a submit gave it
        self.correlations: set[tuple[int, str]] = set()
        self.errors: list[Row] = []
        self.counts: Counter[tuple[str, str, str]] = Counter()  # by status, queue and kind
        self.outcomes: Counter[tuple[str, str]] = Counter()  # by kind and outcome
        self.after_commit = AfterCommit()

    @property
    def now(self) -> float:
        """The time stays the same during a transaction, except that it is read again after each lock."""
        if self._now is None:
            self._now = current_time(self.sql, self._clock)
        return self._now

    def lock(self, names: Iterable[str | None]) -> None:
        if wanted := set(names) - self._locked:
            self._wait(_LOCK_NAMES, names=list(wanted))
            self._locked |= wanted

    def lock_jobs(self, seqs: list[int]) -> list[JobRow]:
        """Locks and loads those of the jobs that exist, with their concurrency slots and batches."""
        if not seqs:
            return []
        if not self.sql.postgresql:
            jobs = self.jobs.select(f"SELECT {JOB_COLUMNS} {_JOBS}", seqs=seqs)
        elif rows := self.sql.rows(_LOCK_JOBS, seqs=seqs):
            jobs = self.jobs.adopt(row[1:] for row in rows)
            self._waited_until(rows[-1][0])
        else:
            return []
        slots, batches = {job.slot for job in jobs}, {job.batch_id for job in jobs}
        self._locked |= slots | batches
        self.slots.load(slots)
        self.batches.load(batches)
        return jobs

    def lock_rates(self, ids: Iterable[str]) -> None:
        if not self._rates_locked:
            self._wait(_LOCK_RATES)
            self._rates_locked = True
        self.rates.load(ids)

    def note_workers(self, names: Iterable[str]) -> None:
        for name in names:
            self._workers.save(Worker(name, self.now))

    def log(self, event: str, **details: Any) -> None:
        self.after_commit.events.append((event, details))

    def before_reading(self, status: str) -> None:
        """Writes the changed jobs now if any has gained or lost this status, so that a query sees them."""
        if any(key[0] == status for key in self.counts):
            self.jobs.flush()

    def flush(self) -> None:
        """The last step before the commit."""
        self.jobs.flush()
        for table in (self.slots, self.rates, self.batches, self.receipts, self.recurring, self._workers):
            table.flush()
        pairs = list(self.correlations)
        self.sql.insert("queue_correlations", ("seq", "correlation_id"), pairs, "ON CONFLICT DO NOTHING")
        columns = ("seq", "attempt", "worker", "error", "started_at", "ended_at")
        self.sql.insert("queue_errors", columns, self.errors)
        self._add_up("queue_counts", ("status", "queue", "kind"), self.counts.items())
        if self.outcomes:
            minutes = (0, int(self.now // 60))
            totals = [((minute, *key), count) for key, count in self.outcomes.items() for minute in minutes]
            self._add_up("queue_outcomes", ("minute", "kind", "outcome"), totals)
        self.sql.send()
        self.after_commit.ready |= {
            key[1:] for key, count in self.counts.items() if key[0] == "ready" and count > 0
        }

    def _add_up(self, table: str, key: tuple[str, ...], amounts: Iterable[tuple[Row, int]]) -> None:
        rows = sorted((*values, self._shard, amount) for values, amount in amounts if amount)
        add = f"ON CONFLICT ({', '.join(key)}, shard) DO UPDATE SET count = {table}.count + excluded.count"
        self.sql.insert(table, (*key, "shard", "count"), rows, add)

    def _wait(self, lock: str, **parameters: Any) -> None:
        if self.sql.postgresql:
            self._waited_until(self.sql.value(lock, **parameters))

    def _waited_until(self, database_time: float) -> None:
        self._now = self._clock() if self._clock else database_time
