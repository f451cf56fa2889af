"""The tables. Times are seconds since the epoch, and callers' JSON is kept as text."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Double, Index, Integer, Table, Text, text

# A query must repeat a partial index's condition word for word to use it.
OFFERED = "status = 'ready' AND NOT parked"
RATE_LIMITED = "status = 'ready' AND rate_key IS NOT NULL"
IN_A_SLOT = "slot IS NOT NULL AND ended_at IS NULL"
PRUNABLE = "ended_at IS NOT NULL AND status <> 'failed'"
CONTENDED = "blocked > 0"
LISTED = "seq > 0"  # always true: it keeps every query but a listing off that index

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


Table(
    "queue_jobs",
    metadata,
    *_primary(BigInteger().with_variant(Integer, "sqlite"), "seq"),
    *_needed(Text, "id", "kind", "queue", "status"),
    *_needed(Integer, "priority", "attempt", "max_attempts", "failures", "lapses", "collected", "size"),
    *_needed(Boolean, "sheddable", "parked"),
    *_needed(Double, "retry_delay", "created_at", "run_at"),
    *_optional(Double, "timeout", "due_at", "started_at", "ended_at"),
    *_optional(Text, "batch_id", "slot", "coalesce_key", "rate_key", "job_order", "worker", "reason"),
    *_optional(Text, "policies", "correlation_id", "callback_of", "error", "result", "later_calls"),
    *_needed(Text, "args"),
    *_optional(Text, "error_type"),
    CheckConstraint(
        "CASE WHEN status IN ('scheduled', 'running') THEN due_at IS NOT NULL AND ended_at IS NULL"
        " WHEN status IN ('blocked', 'ready') THEN due_at IS NULL AND ended_at IS NULL"
        " WHEN status IN ('succeeded', 'failed', 'discarded', 'cancelled')"
        " THEN due_at IS NULL AND ended_at IS NOT NULL ELSE false END",
        "queue_jobs_times_fit_status",
    ),
    CheckConstraint("status <> 'blocked' OR slot IS NOT NULL", "queue_jobs_blocked_on_a_slot"),
    CheckConstraint(
        "coalesce_key IS NULL OR (attempt = 0 AND ended_at IS NULL)", "queue_jobs_key_until_start"
    ),
    _partial("queue_jobs_offered", OFFERED, "queue", "kind", "priority", "seq"),
    _partial("queue_jobs_rate_limited", RATE_LIMITED, "rate_key", "queue", "kind", "priority", "seq"),
    _partial("queue_jobs_in_a_slot", IN_A_SLOT, "slot", "status", "priority", "seq"),
    _partial("queue_jobs_coalescing", "coalesce_key IS NOT NULL", "coalesce_key", unique=True),
    _partial("queue_jobs_due", "due_at IS NOT NULL", "due_at", "seq"),
    _partial("queue_jobs_in_a_batch", "batch_id IS NOT NULL", "batch_id", "seq"),
    _partial("queue_jobs_prunable", PRUNABLE, "ended_at"),
    _partial("queue_jobs_listed", LISTED, "status", "queue", "kind", "seq"),
)

# Every attempt that failed or lapsed.
Table(
    "queue_errors",
    metadata,
    *_primary(BigInteger, "seq"),
    *_primary(Integer, "attempt"),
    *_needed(Text, "worker", "error"),
    *_needed(Double, "started_at", "ended_at"),
)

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
    Index("queue_receipts_expiry", "expires_at"),
)

Table(
    "queue_slots",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "group", "key"),
    *_needed(Integer, "limit", "held", "blocked", "scheduled"),
    CheckConstraint("held >= 0 AND blocked >= 0 AND scheduled >= 0", "queue_slots_counts"),
    CheckConstraint('blocked = 0 OR held >= "limit"', "queue_slots_none_blocked_in_vain"),
    _partial("queue_slots_busiest", CONTENDED, "blocked", "id"),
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

Table("queue_paused", metadata, *_primary(Text, "queue"))

Table("queue_workers", metadata, *_primary(Text, "id"), *_needed(Double, "seen_at"))

Table(
    "queue_recurring",
    metadata,
    *_primary(Text, "id"),
    *_needed(Text, "cron", "timezone"),
    *_needed(Double, "next_at"),
)

# In these two, each service adds to rows of its own `shard`, and readers sum over the shards.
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
