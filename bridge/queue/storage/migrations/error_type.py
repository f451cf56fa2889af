"""A job keeps the type of its last error, and a receipt a fingerprint that rounds no number."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        # Locked at once, so that a deadlock with an older service ends that service's transaction, not ours.
        op.execute("LOCK TABLE queue_jobs, queue_receipts, queue_slots")
    op.add_column("queue_jobs", sa.Column("error_type", sa.Text()))
    op.add_column("queue_receipts", sa.Column("exact_fingerprint", sa.Text()))
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE SEQUENCE queue_wakeups MINVALUE 0")  # for services behind a pooler
        op.execute("SELECT nextval('queue_wakeups')")  # the first call leaves `last_value` as it is
