"""The ledger's tables. Times are seconds since 1970 by the database's clock. No table holds a body."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

metadata = MetaData()

Digest = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")

# One row for each correlation that was ever claimed, with its latest POST.
correlations = Table(
    "bridge_correlations",
    metadata,
    Column("id", Digest, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("correlation", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("subject", Text),  # null if revision 1 wrote the row
    Column("state", Text, nullable=False),
    Column("fence", Text, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("message_id", Text),  # null if it is the correlation, which spares the index
    Column("job_order", Text, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("denials", Integer, nullable=False),
    Column("status", Integer),
    Column("job_id", Text),
    Column("updated_at", Double, nullable=False),
    Index("bridge_correlations_by_time", "scope", "updated_at"),
    Index(
        "bridge_correlations_by_job",
        "job_id",
        sqlite_where=text("job_id IS NOT NULL"),
        postgresql_where=text("job_id IS NOT NULL"),
    ),
    Index(
        "bridge_correlations_by_message",
        "message_id",
        sqlite_where=text("message_id IS NOT NULL"),
        postgresql_where=text("message_id IS NOT NULL"),
    ),
)
# What operators' commands may select, since they read a ledger without migrating it.
correlations_in_every_revision = [column for column in correlations.c if column.name != "subject"]

# Every outcome but acceptance, which its correlation's row already tells.
history = Table(
    "bridge_history",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", Digest, nullable=False),
    Column("scope", Text, nullable=False),
    Column("correlation", Text, nullable=False),
    Column("message_id", Text),
    Column("job_order", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("bridge_history_by_id", "id"),
    Index("bridge_history_by_message", "message_id"),
    Index("bridge_history_by_time", "scope", "at"),
)

gates = Table(
    "bridge_gates",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("retry_at", Double, nullable=False),
    Column("paused_at", Double),
)

replicas = Table(
    "bridge_replicas",
    metadata,
    Column("name", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("tick_at", Double),
    Column("tick_seconds", Double, nullable=False),
    Column("max_messages", BigInteger, nullable=False),
    Column("catch_up", Boolean, nullable=False),
    Column("at_ceiling", Boolean, nullable=False),
    Column("stopped", Boolean, nullable=False),
    Column("shut_reason", Text),
    Column("bus_error", Text),
)
