"""One write: it locks what it needs, works on plain values, and writes back in a few statements.

Where a database has several writers, locks are taken in this order:

1. the names of signals, sorted, in one statement;
2. other names (batches, concurrency keys, coalescing keys), in the same way;
3. the rows of jobs, sorted;
4. the one lock of all rate limits, whose holder skips locked jobs and never waits for them;
5. new receipts and started orders, sorted; if another transaction got there first, this one is run again;
6. the lanes, the rounds and the counters.

A name that only turns up later, such as a callback's concurrency key, is locked out of order.
If that deadlocks, the database ends one of the transactions, and it is run again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge.jobs.policies import RateLimit
from bridge.queue.storage import lanes
from bridge.queue.storage.histograms import Intervals
from bridge.queue.storage.records import (
    AttemptError,
    BatchRow,
    CallbackRow,
    Correlation,
    Count,
    Declaration,
    JobRow,
    Lane,
    OutcomeCount,
    ProgressRow,
    Rate,
    Receipt,
    Recurring,
    Slot,
    StartedOrder,
    Success,
    TraceLinks,
    Worker,
)
from bridge.queue.storage.sql import Row, Sql
from bridge.queue.storage.tables import JobTable, Table

Clock = Callable[[], float]


def current_time(sql: Sql, clock: Clock | None) -> float:
    return clock() if clock else sql.now()


@dataclass(slots=True)
class AfterCommit:
    """What the service acts on once the transaction has committed."""

    ready: set[Lane] = field(default_factory=set)
    next_due_in: float = math.inf
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    waits: list[Intervals] = field(default_factory=list)
    durations: list[Intervals] = field(default_factory=list)


class Transaction:
    def __init__(self, sql: Sql, clock: Clock | None, shard: int) -> None:
        self.sql, self._clock, self._shard = sql, clock, shard
        self._now: float | None = None
        self._locked: set[str | None] = {None}
        self._rates_locked = False
        self.jobs = JobTable(sql)
        self.slots = Table(sql, "slots", Slot)
        self.rates = Table(sql, "rates", Rate)
        self.batches = Table(sql, "batches", BatchRow)
        self.receipts = Table(sql, "receipts", Receipt)
        self.recurring = Table(sql, "recurring", Recurring)
        self.started_orders = Table(sql, "started_orders", StartedOrder)
        self.declarations = Table(sql, "declarations", Declaration)
        self.workers = Table(sql, "workers", Worker)
        self.rate_changes: dict[str, tuple[RateLimit, bool]] = {}  # the policy, and whether a submit gave it
        self.correlations: set[Correlation] = set()
        self.errors: list[AttemptError] = []
        self.progress: dict[int, ProgressRow] = {}  # by `seq`
        self.trace_links: dict[int, str] = {}  # by `seq`, in the form in which they are stored
        self.callbacks: list[CallbackRow] = []
        self.joined: set[int] = set()  # the jobs that a further call has been given, by `seq`
        self.cancelled: list[str] = []  # the ids of the jobs that may leave a child that they waited for
        self.done_waiting: set[int] = set()  # by `seq`
        self.wake_causes: set[str] = set()  # see `Wait.cause`
        self.counts: dict[tuple[str, str, str], int] = defaultdict(int)  # by status, queue and kind
        self.outcomes: dict[tuple[str, str], int] = defaultdict(int)  # by kind and outcome
        self.queues_to_trim: set[str] = set()
        self.after_commit = AfterCommit()

    @property
    def now(self) -> float:
        """The time stays the same during a transaction, except that it is read again after each lock."""
        if self._now is None:
            self._now = current_time(self.sql, self._clock)
        return self._now

    def lock(self, names: Iterable[str | None]) -> None:
        if wanted := {name for name in names if name and name not in self._locked}:
            self.sql.lock_names(list(wanted))
            self._locked |= wanted
            self._now = None

    def lock_signals(self, names: Iterable[str]) -> None:
        if wanted := list(set(names)):
            self.sql.lock_signals(wanted)
            self._now = None

    def forget_waits(self) -> None:
        self.sql.delete("delete_waits", list(self.done_waiting))
        self.done_waiting.clear()

    def lock_jobs(self, seqs: list[int]) -> list[JobRow]:
        """Locks and loads those of the jobs that exist, with their concurrency slots and batches."""
        if not seqs:
            return []
        jobs = self.jobs.adopt(self.sql.lock_jobs(seqs))
        self._load_locked({job.slot for job in jobs}, {job.batch_id for job in jobs})
        self.started_orders.load(job.order_key for job in jobs if job.status != "running")
        return jobs

    def succeed_jobs(self, successes: list[Success]) -> Sequence[Row]:
        """See `Sql.succeed_jobs`. It must come before any job is loaded, and the caller keeps the counts."""
        groups = self.sql.succeed_jobs(successes, self._clock() if self._clock else None)
        self._load_locked({group[2] for group in groups}, {group[3] for group in groups})
        return groups

    def lock_rates(self, ids: Iterable[str]) -> None:
        if not self._rates_locked:
            self.sql.lock_rates()
            self._rates_locked, self._now = True, None
        self.rates.load(ids)

    def log(self, event: str, **details: Any) -> None:
        self.after_commit.events.append((event, details))

    def _load_locked(self, slots: set[str | None], batches: set[str | None]) -> None:
        self._locked |= slots | batches
        self._now = None
        self.slots.load(slots)
        self.batches.load(batches)

    def flush(self) -> None:
        """The last step before the commit."""
        sql, shard = self.sql, self._shard
        sql.write_unique("save_receipts", self.receipts.take_changed())
        sql.write_unique("save_started_orders", self.started_orders.take_changed())
        self.jobs.flush()
        for table in (self.slots, self.rates, self.batches, self.recurring, self.declarations, self.workers):
            table.flush()
        sql.write("insert_correlations", list(self.correlations))
        sql.write("insert_errors", self.errors)
        sql.write("save_progress", list(self.progress.values()))
        sql.write("add_trace_links", [TraceLinks(*each) for each in self.trace_links.items()])
        sql.write("insert_callbacks", self.callbacks)
        sql.delete("mark_joined", list(self.joined))
        self.forget_waits()
        if self.wake_causes:
            sql.delete("insert_wakes", sorted(self.wake_causes))
            self.after_commit.next_due_in = 0
        self.after_commit.ready |= lanes.note_offers(sql, self.jobs.offers(), shard)
        self.jobs.turns.flush(shard)
        counts = sorted(Count(*key, shard, count) for key, count in self.counts.items() if count)
        self.after_commit.ready |= {(c.queue, c.kind) for c in counts if c.status == "ready" and c.count > 0}
        sql.write("add_to_counts", counts)
        if self.outcomes:
            minutes = (0, int(self.now // 60))
            totals = (OutcomeCount(at, *key, shard, n) for key, n in self.outcomes.items() for at in minutes)
            sql.write("add_to_outcomes", sorted(totals))
        sql.send()
        lanes.trim(sql, self.queues_to_trim)
