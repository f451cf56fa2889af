"""Rows as plain values, which a transaction loads, changes in memory and writes back."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from pydantic import BaseModel

from bridge.jobs.messages import MESSAGES_QUEUE
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit

Lane = tuple[str, str]  # a queue and a kind

FIRST_PRIORITY = -(2**31)

_JOB_ID = re.compile(r"[0-9a-f]{32}")


def digest(*parts: str) -> str:
    """A short id for names that may be too long for an index. No part holds a NUL."""
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def coalescing_key(kind: str, batch_id: str | None, policy: Coalesce) -> str:
    return digest("coalesce", kind, batch_id or "", str(policy.key))


def new_job_ids(seqs: Sequence[int]) -> Iterator[str]:
    """Each has 80 random bits, so that it cannot be guessed, and its `seq`, so that it needs no index."""
    randoms = os.urandom(10 * len(seqs)).hex(" ", 10).split()
    return (f"{random}{seq:012x}" for random, seq in zip(randoms, seqs, strict=True))


def seq_of(job_id: str) -> int:
    """Returns the `seq` in a job id. The caller must check that the whole id matches that row's."""
    return int(job_id[20:], 16) if _JOB_ID.fullmatch(job_id) else 0


class Policies(BaseModel):
    concurrency: Concurrency | None = None
    coalesce: Coalesce | None = None
    rate_limit: RateLimit | None = None


def dump_policies(concurrency: Concurrency | None, coalesce: Coalesce | None, rate: RateLimit | None) -> str:
    policies = Policies(concurrency=concurrency, coalesce=coalesce, rate_limit=rate)
    return policies.model_dump_json(exclude_defaults=True)


@lru_cache(maxsize=256)
def parse_policies(stored: str | None) -> Policies:
    return Policies.model_validate_json(stored or "{}")


class JobRow(Struct, gc=False):
    seq: int  # the order of arrival
    id: str
    kind: str
    queue: str
    priority: int
    max_attempts: int
    retry_delay: float
    created_at: float
    run_at: float
    batch_id: str | None
    policies: str | None
    tenant: str | None = None
    max_retry_delay: float | None = None
    slot: str | None = None  # the id of its concurrency key
    rate_key: str | None = None
    job_order: str | None = None
    declaration: str | None = None  # see `Definitions.declarations`
    size: int = 0  # characters of its arguments, collected calls and result
    status: str = ""  # empty until `lifecycle` gives it one
    due_at: float | None = None  # when a scheduled job falls due, or a running one's lease lapses
    turn: int = 0  # its place among the ready or the blocked jobs; see `turns.py`
    turn_of: str | None = None  # its tenant, or "" for none; unset where no query looks for it
    expires_at: float | None = None  # until it has begun
    attempt: int = 0
    failures: int = 0
    lapses: int = 0  # interruptions since it was submitted or retried by hand, whether they count or not
    suspicion: str | None = None  # "crash" or "lapse"; see `domain/interruptions.py`
    worker: str | None = None  # of the last attempt, unless its lease lapsed
    started_at: float | None = None
    ended_at: float | None = None
    reason: str | None = None
    error: str | None = None
    error_type: str | None = None
    collected: int = 0  # how many calls it has collected
    cancelled_at: float | None = None  # set while it runs on after a cancel
    sheddable: bool = True  # its concurrency policy may discard it only when it first falls due
    parked: bool = False  # ready, but kept from claims by its rate limit
    coalesce_key: str | None = None  # set while it takes further calls
    awaited: bool | None = None  # another job waits for its end
    waits_for: str | None = None  # a `wire.WaitsFor`, as JSON
    # These may be large or are seldom needed, so they are never loaded. One that is set gets written.
    timeout: float | None = None
    correlation_id: str | None = None
    traceparent: str | None = None
    tracestate: str | None = None
    callback_of: str | None = None
    parent_id: str | None = None
    joined: None = None  # only the query `mark_joined` sets it
    args: str | None = None
    later_calls: str | None = None  # added to those stored; each starts with a comma
    result: str | None = None

    @property
    def suspect(self) -> bool:
        """Whether a worker takes only one such job at a time."""
        return self.suspicion == "lapse"

    @property
    def ordered(self) -> bool | None:
        """It is read for every job that is stored, and parsing would be slow. A key's quotes are escaped."""
        return None if self.slot is None else ',"ordered":true' in str(self.policies)

    @property
    def blocked_priority(self) -> int | None:
        """The priority by which it waits for its concurrency key."""
        return None if self.status != "blocked" else FIRST_PRIORITY if self.ordered else self.priority

    @property
    def policy(self) -> Policies:
        return parse_policies(self.policies)

    @property
    def order_key(self) -> str | None:
        """Its coalescing key, if a newer call can supersede it."""
        if self.job_order and self.policies and not self.collected:
            policy = self.policy.coalesce
            if policy and policy.mode == "replace":
                return coalescing_key(self.kind, self.batch_id, policy)
        return None


class StepRow(Struct, gc=False):
    job_id: str
    id: str  # made of its type, name and number
    position: int
    type: str
    name: str
    number: int
    attempt: int
    created_at: float
    status: str = "waiting"
    until: float | None = None
    signals: str | None = None  # the names that it waits for, as JSON
    child_id: str | None = None
    child_kind: str | None = None
    signal: int | None = None  # the `seq` of the one that it took
    ended_at: float | None = None
    result: str | None = None

    @property
    def size(self) -> int:
        return len(self.name) + len(self.result or "")


class SignalRow(NamedTuple):
    seq: int
    created_at: float
    name: str
    data: str


class Wait(NamedTuple):
    cause: str  # a child's id, or the digest of a signal's name
    since: int  # among the waits for one cause, a later one has a higher number
    seq: int


class Slot(Struct, gc=False):
    """A concurrency key. It exists while it has a job that has not ended."""

    id: str
    group: str
    key: str
    limit: int
    held: int = 0
    blocked: int = 0
    scheduled: int = 0

    @property
    def contended(self) -> bool:
        return self.blocked > 0


@dataclass(slots=True)
class Rate:
    """A rate limit's key."""

    id: str
    group: str
    key: str
    limit: int
    per: float
    starts: str = "[]"  # JSON: [time, how many], oldest first
    offer_at: float | None = None  # when to look at its parked jobs
    expires_at: float = 0


@dataclass(slots=True)
class BatchRow:
    id: str  # sorts by age
    status: str
    created_at: float
    active_at: float
    pending: int = 0
    completed: int = 0
    failed: int = 0
    ended_at: float | None = None
    reason: str | None = None  # "cancelled" or "expired"


class Receipt(Struct, gc=False):
    """The first answer given to an idempotency key."""

    id: str
    fingerprint: str
    subject: str  # the id of the job or batch
    expires_at: float
    outcome: str | None = None
    status: str | None = None
    exact_fingerprint: str | None = None  # revision 1 stored none
    # It is kept while a job with a `seq` in this range is. Only a migrated one has several possible parents.
    first_parent: int | None = None
    last_parent: int | None = None


@dataclass(slots=True)
class StartedOrder:
    """The latest order that has started under a coalescing key."""

    id: str
    job_order: str  # in a form that sorts as text
    expires_at: float


@dataclass(slots=True)
class Declaration:
    """The limits that a kind declared when a service last started."""

    id: str  # the kind
    declaration: str | None
    applied: bool  # to every job that was stored then


@dataclass(slots=True)
class Recurring:
    id: str  # the kind
    cron: str
    timezone: str
    next_at: float


@dataclass(slots=True)
class Worker:
    id: str  # its name
    seen_at: float
    takes: str | None  # its `queues` and `kinds` as JSON; None leaves what is stored
    left_at: float | None  # when it signed off; None leaves what is stored


class Wanted(NamedTuple):
    """Which jobs a claim takes. None stands for every kind, and for every queue but that of messages."""

    queues: frozenset[str] | None
    kinds: frozenset[str] | None
    suspects: int

    @classmethod
    def of(cls, queues: list[str] | None, kinds: list[str] | None, suspects: int) -> "Wanted":
        return cls(
            None if queues is None else frozenset(queues),
            None if kinds is None else frozenset(kinds),
            suspects,
        )

    def covers(self, queue: str, kind: str) -> bool:
        of_queue = queue != MESSAGES_QUEUE if self.queues is None else queue in self.queues
        return of_queue and (self.kinds is None or kind in self.kinds)


class Success(Struct, gc=False, order=True):
    seq: int
    id: str
    attempt: int
    result: str | None


class Offer(NamedTuple):
    """A claimable job's lane, and its place there."""

    queue: str
    kind: str
    suspect: bool
    priority: int
    turn: int
    seq: int


class LaneStart(NamedTuple):
    queue: str
    kind: str
    suspect: bool
    shard: int
    band: int  # the highest `priority` that this row covers
    priority: int
    turn: int
    seq: int


class Round(NamedTuple):
    """The highest turn that has started."""

    queue: str
    priority: int
    kind: str
    shard: int
    turn: int


class Correlation(NamedTuple):
    seq: int
    correlation_id: str


class AttemptError(NamedTuple):
    seq: int
    attempt: int
    worker: str | None
    error: str
    started_at: float | None
    ended_at: float
    interruption: str | None
    error_type: str | None
    traceback: str | None


class ProgressRow(NamedTuple):
    seq: int
    attempt: int
    progress: str


class TraceLinks(NamedTuple):
    seq: int
    traceparents: str


class CallbackRow(NamedTuple):
    seq: int
    batch_id: str


@dataclass(order=True, slots=True)
class Count:
    status: str
    queue: str
    kind: str
    shard: int
    count: int


@dataclass(order=True, slots=True)
class OutcomeCount:
    minute: int
    kind: str
    outcome: str
    shard: int
    count: int
