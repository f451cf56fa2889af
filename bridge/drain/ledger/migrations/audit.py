"""Adds the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "bridge_audit",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("scope", "who", "action", "subject")),
        *(sa.Column(name, sa.Text) for name in ("via", "filters")),
        sa.Column("count", sa.BigInteger),
    )
    op.create_index("bridge_audit_by_time", "bridge_audit", ["at"])
    op.create_table(
        "bridge_audited_messages",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, sa.ForeignKey("bridge_audit.id", ondelete="CASCADE"), primary_key=True),
    )
    op.create_index("bridge_audited_messages_by_action", "bridge_audited_messages", ["id"])
