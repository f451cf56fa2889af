"""Adds the indexes that find a message's rows by its order, whatever its dedupe id is."""

from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for table in ("bridge_correlations", "bridge_history"):
        op.create_index(f"{table}_by_order", table, ["scope", "job_order"])
