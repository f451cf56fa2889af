"""A job keeps the type of its last error."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("queue_jobs", sa.Column("error_type", sa.Text()))
