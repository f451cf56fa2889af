"""Adds the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.create_table(
        "queue_audit",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("who", "action", "subject")),
        *(sa.Column(name, sa.Text) for name in ("via", "filters")),
        sa.Column("count", sa.BigInteger),
    )
    op.create_index("queue_audit_by_time", "queue_audit", ["at"])
    op.create_table(
        "queue_audited_jobs",
        sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, primary_key=True),
    )
