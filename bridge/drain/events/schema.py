"""The tables of events, which live in the ledger."""

from sqlalchemy import Column, Double, Index, Integer, Table, Text, text

from bridge.drain.ledger.schema import Digest, Serial, metadata

# A row stays after it is published, so that nothing is told twice and a duplicate can be answered.
outbox = Table(
    "bridge_events",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("key", Digest, nullable=False),
    Column("event_id", Text, nullable=False),
    Column("id", Digest, nullable=False),
    Column("correlation", Text, nullable=False),
    Column("job_id", Text),
    Column("status", Text, nullable=False),
    Column("error_code", Text),
    Column("error", Text),
    Column("error_type", Text),
    Column("at", Double, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("published_at", Double),
    Index("bridge_events_by_key", "key", unique=True),
    Index("bridge_events_by_id", "id"),
    Index(
        "bridge_events_published",
        "scope",
        "published_at",
        sqlite_where=text("published_at IS NOT NULL"),
        postgresql_where=text("published_at IS NOT NULL"),
    ),
    Index(
        "bridge_events_waiting",
        "scope",
        "number",
        sqlite_where=text("published_at IS NULL"),
        postgresql_where=text("published_at IS NULL"),
    ),
)

# One row for each accepted request whose job has not ended.
watches = Table(
    "bridge_watches",
    metadata,
    Column("key", Digest, primary_key=True),  # that of its `accepted` event
    Column("scope", Text, nullable=False),
    Column("id", Digest, nullable=False),
    Column("correlation", Text, nullable=False),
    Column("job_id", Text),
    Column("path", Text),  # at the target; null if its reply had no usable `status_url`
    Column("accepted_at", Double, nullable=False),
    Column("polled_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("misses", Integer, nullable=False),
    Index("bridge_watches_by_turn", "scope", "due_at"),
    Index("bridge_watches_by_age", "scope", "accepted_at"),
)

# Which replica is publishing, if any.
publishers = Table(
    "bridge_publishers",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("fence", Text, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("error", Text),  # of the latest try
)
