"""Adds a message's Subject, the fields that its headers use, and a job's error type."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("bridge_correlations", sa.Column("subject", sa.Text))
    op.add_column("bridge_events", sa.Column("error_type", sa.Text))
    for table in ("bridge_correlations", "bridge_watches"):
        op.add_column(table, sa.Column("header_fields", sa.Text))
