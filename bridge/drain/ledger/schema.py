"""The ledger's tables. Times are seconds since 1970 by the database's clock. No table holds a body."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

Digest = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def _indexes_for_trace(table: str) -> list[Index]:
    """Without a `dedupe_id`, a row is found by its `id`, which is a digest of its correlation."""
    names = ("correlation", "dedupe_id")
    return [_partial_index(f"{table}_by_{name}", name, where="dedupe_id IS NOT NULL") for name in names]


# One row for each correlation that was ever claimed, with its latest POST.
correlations = Table(
    "bridge_correlations",
    metadata,
    Column("id", Digest, primary_key=True),
    *_required(Text, "scope", "correlation", "fingerprint", "state", "fence", "job_order"),
    Column("subject", Text),  # null if revision 1 wrote the row
    *_required(Double, "lease_until", "updated_at"),
    Column("message_id", Text),  # null if it equals the correlation, which keeps the index small
    *_required(Integer, "tries", "denials"),
    Column("status", Integer),
    Column("job_id", Text),
    Column("header_fields", Text),  # see `pack_fields`
    Column("digest", Text),  # of the message as it was sent
    Column("dedupe_id", Text),  # null if `correlation` is the whole of it
    Column("split", Boolean),  # true if its jobs are in `parts`
    Column("type", Text),  # of the message
    Column("kind", Text),  # of its job
    *_indexes_for_trace("bridge_correlations"),
    Index("bridge_correlations_by_time", "scope", "updated_at"),
    Index("bridge_correlations_by_order", "job_order"),
    _partial_index("bridge_correlations_by_job", "job_id", where="job_id IS NOT NULL"),
    _partial_index("bridge_correlations_by_message", "message_id", where="message_id IS NOT NULL"),
)

# The jobs that the target has accepted of a message that was split.
parts = Table(
    "bridge_parts",
    metadata,
    Column("id", Digest, ForeignKey(correlations.c.id, ondelete="CASCADE"), primary_key=True),
    Column("name", Digest, primary_key=True),
    *_required(Text, "kind", "digest"),
    Column("job_id", Text),
    Column("status_urls", Text),  # one on each line
    Index("bridge_parts_by_job", "job_id"),
)

# Every verdict except an acceptance, which the correlation's own row records.
history = Table(
    "bridge_history",
    metadata,
    Column("number", Serial, primary_key=True),
    *_required(Digest, "id"),
    *_required(Text, "scope", "correlation", "job_order", "outcome", "reason"),
    Column("message_id", Text),
    *_required(Double, "at"),
    Column("dedupe_id", Text),
    Column("type", Text),
    *_indexes_for_trace("bridge_history"),
    Index("bridge_history_by_id", "id"),
    Index("bridge_history_by_message", "message_id"),
    Index("bridge_history_by_time", "scope", "at"),
    Index("bridge_history_by_order", "job_order"),
)

gates = Table(
    "bridge_gates",
    metadata,
    Column("scope", Text, primary_key=True),
    *_required(Text, "state", "reason"),
    *_required(Double, "since", "retry_at"),  # `retry_at` is when a resume ended the Retry-After waits
    Column("paused_at", Double),
)

replicas = Table(
    "bridge_replicas",
    metadata,
    Column("name", Text, primary_key=True),
    *_required(Text, "scope"),
    *_required(Double, "seen_at", "tick_seconds"),
    Column("tick_at", Double),
    *_required(BigInteger, "max_messages"),
    *_required(Boolean, "catch_up", "at_ceiling", "stopped"),
    Column("shut_reason", Text),
    Column("target_answer", Text),
    Column("troubles", Text),  # as JSON
    # These two are unused; dropping them would stop the replicas of 0.2.0 during a rollout.
    Column("bus_error", Text),
    Column("throttled_at_cap", Boolean),
)

# What all of a route's replicas did in one minute, counted from 1970, and the largest backlog that one saw.
minutes = Table(
    "bridge_minutes",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("minute", Integer, primary_key=True, autoincrement=False),
    *_required(BigInteger, "accepted", "failed", "dead_lettered"),
    Column("backlog", BigInteger),
    *_required(Boolean, "backlog_exact"),
)

# Each route's retention, so that other routes can prune it once it has been removed.
retentions = Table(
    "bridge_retentions",
    metadata,
    Column("scope", Text, primary_key=True),
    *_required(Double, "days", "seen_at"),
)

# Events. A row stays after it is published, to prevent a second copy and to answer a duplicate.
outbox = Table(
    "bridge_events",
    metadata,
    Column("number", Serial, primary_key=True),
    *_required(Text, "scope", "event_id", "correlation", "status"),
    *_required(Digest, "key", "id"),
    Column("job_id", Text),
    Column("error_code", Text),
    Column("error", Text),
    Column("error_type", Text),
    Column("message_id", Text),
    *_required(Double, "at", "queued_at"),
    Column("published_at", Double),
    Index("bridge_events_by_key", "key", unique=True),
    Index("bridge_events_by_id", "id"),
    _partial_index("bridge_events_published", "scope", "published_at", where="published_at IS NOT NULL"),
    _partial_index("bridge_events_waiting", "scope", "number", where="published_at IS NULL"),
)

# One row for each job of an accepted request that has not ended.
watches = Table(
    "bridge_watches",
    metadata,
    Column("key", Digest, primary_key=True),  # that of its `accepted` event; see `watches.py`
    *_required(Text, "scope", "correlation"),
    *_required(Digest, "id"),
    Column("job_id", Text),
    Column("path", Text),  # at the target; null if the target gave no status URL
    Column("header_fields", Text),  # see `pack_fields`
    *_required(Double, "accepted_at", "polled_at", "due_at"),
    Column("unseen_since", Double, nullable=False, server_default="0"),
    *_required(Integer, "misses"),
    Index("bridge_watches_by_turn", "scope", "due_at"),
    Index("bridge_watches_by_age", "scope", "accepted_at"),
)

# How far an unfinished reading of the dead-letter queue has got, or 0.
bookmarks = Table(
    "bridge_bookmarks",
    metadata,
    Column("scope", Text, primary_key=True),
    *_required(BigInteger, "sequence_number"),
)

# What operators did, and the messages that each action removed or sent.
audit = Table(
    "bridge_audit",
    metadata,
    Column("id", Text, primary_key=True),
    *_required(Double, "at"),
    *_required(Text, "scope", "who", "action", "subject"),
    Column("via", Text),
    Column("filters", Text),
    Column("count", BigInteger),
    Index("bridge_audit_by_time", "at"),
)
audited_messages = Table(
    "bridge_audited_messages",
    metadata,
    Column("name", Text, primary_key=True),  # a message id or a correlation id
    Column("id", Text, ForeignKey(audit.c.id, ondelete="CASCADE"), primary_key=True),
    Index("bridge_audited_messages_by_action", "id"),
)

# The lease of the replica that is publishing.
publishers = Table(
    "bridge_publishers",
    metadata,
    Column("scope", Text, primary_key=True),
    *_required(Text, "fence"),
    *_required(Double, "lease_until"),
    Column("error", Text),  # of the latest try
    Column("leases", Text),  # unused; dropping it would stop the replicas of 0.2.0 during a rollout
)
