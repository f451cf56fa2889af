"""Adds indexes by a message's order, each route's retention and bookmark, and a watch's `unseen_since`."""

import time

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for table in ("bridge_correlations", "bridge_history"):
        op.create_index(f"{table}_by_order", table, ["job_order"])
    op.add_column("bridge_watches", sa.Column("unseen_since", sa.Double, nullable=False, server_default="0"))
    op.create_table(
        "bridge_bookmarks",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("sequence_number", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "bridge_retentions",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("days", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    tables = ("bridge_correlations", "bridge_history", "bridge_events", "bridge_watches")
    scopes = " UNION ".join(f"SELECT scope FROM {table}" for table in tables)
    with_default = f"INSERT INTO bridge_retentions SELECT scope, 30, :now FROM ({scopes}) AS known"
    op.execute(sa.text(with_default).bindparams(now=time.time()))
