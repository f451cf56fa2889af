"""Adds a message's Subject to its correlation, and a job's error type to its event."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("bridge_correlations", sa.Column("subject", sa.Text))
    op.add_column("bridge_events", sa.Column("error_type", sa.Text))
