"""Adds a replica's troubles, each route's counts by the minute, and a message's type and its job's kind."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("bridge_replicas", sa.Column("troubles", sa.Text))
    op.add_column("bridge_correlations", sa.Column("type", sa.Text))
    op.add_column("bridge_correlations", sa.Column("kind", sa.Text))
    op.add_column("bridge_history", sa.Column("type", sa.Text))
    op.create_table(
        "bridge_minutes",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("minute", sa.Integer, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("accepted", "failed", "dead_lettered")),
        sa.Column("backlog", sa.BigInteger),
        sa.Column("backlog_exact", sa.Boolean, nullable=False),
    )
