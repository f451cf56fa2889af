"""The tables. Times are seconds since the epoch, and callers' JSON is kept as text.

A job is one row of `queue_requests`, and one narrow row in `queue_pending`, `queue_running` or `queue_ended`.
The view `queue_jobs`, which the migrations define, joins them for reading.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Double, Index, Integer, Table, Text, text

_LISTED = "seq > 0"  # always true: a listing repeats it, and every other query stays off that index

metadata = sa.MetaData()
sa.Sequence("queue_job_seq", metadata=metadata)
sa.Sequence("queue_wakeups", metadata=metadata)


def _needed(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _primary(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def _partial(name: str, where: str, *columns: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def _seq() -> list[Column[Any]]:
    return _primary(BigInteger().with_variant(Integer, "sqlite"), "seq")


def _carried() -> list[Column[Any]]:
    """What a job carries along from table to table."""
    return [
        *_needed(Double, "run_at"),
        *_optional(Double, "started_at"),
        *_needed(Integer, "size", "attempt", "failures", "lapses", "collected"),
        *_optional(Text, "worker", "reason", "error", "error_type", "suspicion"),
    ]


# It is written once, unless a coalesced call replaces the arguments or a deploy changes its limits.
Table(
    "queue_requests",
    metadata,
    *_seq(),
    *_needed(Double, "retry_delay", "created_at"),
    *_optional(Double, "timeout", "max_retry_delay"),
    *_needed(Integer, "priority", "max_attempts"),
    *_needed(Text, "id", "kind", "queue"),
    *_optional(
        Text, "batch_id", "slot", "rate_key", "job_order", "policies", "correlation_id", "callback_of"
    ),
    *_needed(Text, "args"),
    *_optional(Text, "traceparent", "tracestate", "declaration", "tenant", "parent_id"),
    *_optional(Boolean, "joined"),  # a call other than the one that made this child has been given it
    _partial("queue_requests_children", "parent_id IS NOT NULL", "parent_id", "seq"),
    _partial("queue_requests_in_a_batch", "batch_id IS NOT NULL", "batch_id", "seq"),
)

_IN_LINE = ("queue", "kind", "suspect", "priority", "turn", "seq")
Table(
    "queue_pending",
    metadata,
    *_seq(),
    *_optional(Double, "due_at", "expires_at"),
    *_needed(Integer, "priority"),
    *_optional(Integer, "blocked_priority"),
    *_optional(BigInteger, "turn"),
    *_optional(Boolean, "ordered", "awaited"),
    *_optional(Text, "turn_of", "waits_for"),
    *_needed(Boolean, "sheddable", "parked", "suspect"),
    *_needed(Text, "status", "queue", "kind"),
    *_optional(Text, "slot", "rate_key", "coalesce_key", "order_key"),
    *_carried(),
    CheckConstraint(
        "CASE status WHEN 'ready' THEN due_at IS NULL WHEN 'scheduled' THEN due_at IS NOT NULL"
        " WHEN 'blocked' THEN due_at IS NULL AND slot IS NOT NULL ELSE false END",
        "queue_pending_fits_status",
    ),
    CheckConstraint("coalesce_key IS NULL OR attempt = 0", "queue_pending_key_until_start"),
    _partial("queue_pending_offered", "status = 'ready' AND NOT parked", *_IN_LINE),
    _partial(
        "queue_pending_rate_limited", "status = 'ready' AND rate_key IS NOT NULL", "rate_key", *_IN_LINE
    ),
    _partial("queue_pending_blocked", "status = 'blocked'", "slot", "blocked_priority", "turn", "seq"),
    _partial(
        "queue_pending_holding",
        "(status = 'ready' OR ordered AND status = 'scheduled') AND slot IS NOT NULL",
        "slot",
        "priority",
        "seq",
    ),
    _partial(
        "queue_pending_ready_by_tenant",
        "status = 'ready' AND turn_of IS NOT NULL",
        "queue",
        "priority",
        "turn_of",
        "kind",
        "parked",
        "turn",
    ),
    _partial(
        "queue_pending_blocked_by_tenant",
        "status = 'blocked' AND turn_of IS NOT NULL",
        "slot",
        "blocked_priority",
        "turn_of",
        "turn",
    ),
    _partial("queue_pending_expiring", "expires_at IS NOT NULL", "expires_at", "seq"),
    _partial("queue_pending_coalescing", "coalesce_key IS NOT NULL", "coalesce_key", unique=True),
    _partial("queue_pending_due", "due_at IS NOT NULL", "due_at", "seq"),
    _partial("queue_pending_listed", _LISTED, "status", "queue", "kind", "seq"),
)

Table(
    "queue_running",
    metadata,
    *_seq(),
    *_needed(Double, "due_at"),
    *_optional(Double, "cancelled_at", "expires_at"),
    *_optional(BigInteger, "turn"),  # in case the claim is undone
    *_optional(Boolean, "awaited"),
    *_carried(),
    Index("queue_running_due", "due_at", "seq"),
)

Table(
    "queue_ended",
    metadata,
    *_seq(),
    *_needed(Double, "ended_at"),
    *_needed(Text, "status", "queue", "kind"),
    *_carried(),
    *_optional(Text, "result"),
    _partial("queue_ended_prunable", "status <> 'failed'", "ended_at"),
    _partial("queue_ended_listed", _LISTED, "status", "queue", "kind", "seq"),
)

# The calls that one transaction added to a collecting job, which then had `collected` of them in all.
Table(
    "queue_calls",
    metadata,
    *_primary(BigInteger, "seq"),
    *_primary(Integer, "collected"),
    *_needed(Text, "later_calls"),
)

# See `lanes.py`. No job that this `shard` has offered in the lane's `band` comes before this place.
Table(
    "queue_lanes",
    metadata,
    *_primary(Text, "queue", "kind"),
    *_primary(Boolean, "suspect"),
    *_primary(Integer, "shard", "band"),
    *_needed(Integer, "priority"),
    *_needed(BigInteger, "turn", "seq"),
)

# See `turns.py` for these two.
Table("queue_with_tenants", metadata, *_primary(Text, "queue"))
Table(
    "queue_rounds",
    metadata,
    *_primary(Text, "queue"),
    *_primary(Integer, "priority"),
    *_primary(Text, "kind"),
    *_primary(Integer, "shard"),
    *_needed(BigInteger, "turn"),
)

# What the sequence `queue_job_seq` is on PostgreSQL. It has one row at most.
Table("queue_last_seq", metadata, *_primary(Integer, "id"), *_needed(BigInteger, "seq"))

# The latest attempts that failed, crashed or lapsed. See `domain/interruptions.py` for `interruption`.
Table(
    "queue_errors",
    metadata,
    *_primary(BigInteger, "seq"),
    *_primary(Integer, "attempt"),
    *_needed(Text, "worker", "error"),
    *_needed(Double, "started_at", "ended_at"),
    *_optional(Text, "interruption", "error_type", "traceback"),
)

# A job's last report of progress, as JSON. It is shown only until the job's next attempt starts.
Table("queue_progress", metadata, *_seq(), *_needed(Integer, "attempt"), *_needed(Text, "progress"))

# See `domain/steps.py` and `domain/waits.py` for these four.
Table(
    "queue_steps",
    metadata,
    *_primary(Text, "job_id", "id"),
    *_needed(Integer, "position", "number", "attempt", "size"),
    *_needed(Text, "type", "name", "status"),
    *_needed(Double, "created_at"),
    *_optional(Double, "until", "ended_at"),
    *_optional(BigInteger, "signal"),
    *_optional(Text, "signals", "child_id", "child_kind", "result"),
)
Table(
    "queue_signals",
    metadata,
    *_seq(),
    *_needed(Double, "created_at"),
    *_needed(Text, "name", "data"),
    Index("queue_signals_by_name", "name", "seq"),
    Index("queue_signals_by_age", "created_at"),
)
Table(
    "queue_waits",
    metadata,
    *_primary(Text, "cause"),
    *_primary(BigInteger, "since"),
    *_needed(BigInteger, "seq"),
    Index("queue_waits_by_job", "seq"),
)
Table("queue_wakes", metadata, *_primary(Text, "cause"), *_primary(BigInteger, "since"))

# The `traceparent` of each call that was coalesced into a job, with a space after each.
Table("queue_trace_links", metadata, *_seq(), *_needed(Text, "traceparents"))

# The correlation id of every call that made a job or was coalesced into it.
Table(
    "queue_correlations",
    metadata,
    *_primary(BigInteger, "seq"),
    *_primary(Text, "correlation_id"),
    Index("queue_correlations_by_id", "correlation_id", "seq"),
)

Table(
    "queue_receipts",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "fingerprint", "subject"),
    *_optional(Text, "outcome", "status", "exact_fingerprint"),
    *_needed(Double, "expires_at"),
    *_optional(BigInteger, "first_parent", "last_parent"),
    Index("queue_receipts_expiry", "expires_at"),
)

Table(
    "queue_started_orders",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "job_order"),
    *_needed(Double, "expires_at"),
    Index("queue_started_orders_expiry", "expires_at"),
)

Table(
    "queue_declarations",
    metadata,
    *_primary(Text, "id"),
    *_optional(Text, "declaration"),
    *_needed(Boolean, "applied"),
)

Table(
    "queue_slots",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "group", "key"),
    *_needed(Integer, "limit", "held", "blocked", "scheduled"),
    CheckConstraint("held >= 0 AND blocked >= 0 AND scheduled >= 0", "queue_slots_counts"),
    CheckConstraint('blocked = 0 OR held >= "limit"', "queue_slots_none_blocked_in_vain"),
    # An index on `blocked` itself would double the cost of each change of the counts.
    Column("contended", Boolean, nullable=False, server_default=sa.false()),
    _partial("queue_slots_contended", "contended", "contended"),
)

Table(
    "queue_rates",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "group", "key", "starts"),
    *_needed(Integer, "limit"),
    *_needed(Double, "per", "expires_at"),
    *_optional(Double, "offer_at"),
    _partial("queue_rates_offers", "offer_at IS NOT NULL", "offer_at"),
    _partial("queue_rates_expiry", "offer_at IS NULL", "expires_at"),
)

Table(
    "queue_batches",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "status"),
    *_needed(BigInteger, "pending", "completed", "failed"),
    *_needed(Double, "created_at", "active_at"),
    *_optional(Double, "ended_at"),
    *_optional(Text, "reason"),
    CheckConstraint("pending >= 0 AND completed >= 0 AND failed >= 0", "queue_batches_counts"),
    CheckConstraint(
        "CASE status WHEN 'open' THEN ended_at IS NULL WHEN 'running' THEN ended_at IS NULL AND pending > 0"
        " ELSE status IN ('succeeded', 'failed') AND ended_at IS NOT NULL AND pending = 0 END",
        "queue_batches_never_stranded",
    ),
    Index("queue_batches_by_status", "status", "id"),
    _partial("queue_batches_ended", "ended_at IS NOT NULL", "ended_at"),
)

# Apart from the counters, which are written whenever a member ends.
Table("queue_batch_details", metadata, *_primary(Text, "id"), *_needed(Text, "metadata", "callbacks"))

# A batch and its jobs are kept for as long as one of its callbacks is, since that may read their results.
Table(
    "queue_callbacks",
    metadata,
    *_seq(),
    *_needed(Text, "batch_id"),
    Index("queue_callbacks_by_batch", "batch_id"),
)

# What operators did, and the stored jobs that each action changed.
Table(
    "queue_audit",
    metadata,
    *_primary(Text, "id"),
    *_needed(Double, "at"),
    *_needed(Text, "who", "action", "subject"),
    *_optional(Text, "via", "filters"),
    *_optional(BigInteger, "count"),
    Index("queue_audit_by_time", "at"),
)
Table("queue_audited_jobs", metadata, *_primary(BigInteger, "seq"), *_primary(Text, "id"))

# See `selections.py`.
Table(
    "queue_selections",
    metadata,
    *_primary(BigInteger, "id"),
    *_primary(Integer, "part"),
    *_needed(Text, "seqs"),
)
Table("queue_paused", metadata, *_primary(Text, "queue"))

Table(
    "queue_workers",
    metadata,
    *_primary(Text, "id"),
    *_needed(Double, "seen_at"),
    *_optional(Text, "takes"),
    *_optional(Double, "left_at"),
)

Table(
    "queue_recurring",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "cron", "timezone"),
    *_needed(Double, "next_at"),
)

# In these two, each writer adds to rows of its own `shard`, and readers sum over the shards.
Table(
    "queue_counts",
    metadata,
    *_primary(Text, "status", "queue", "kind"),
    *_primary(Integer, "shard"),
    *_needed(BigInteger, "count"),
)

# `minute` counts from the epoch, and 0 stands for all time.
Table(
    "queue_outcomes",
    metadata,
    *_primary(Integer, "minute"),
    *_primary(Text, "kind", "outcome"),
    *_primary(Integer, "shard"),
    *_needed(BigInteger, "count"),
)
