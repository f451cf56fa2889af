"""Adds the jobs of messages that are split."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"

_DIGEST = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("bridge_correlations", sa.Column("split", sa.Boolean))
    op.create_table(
        "bridge_parts",
        sa.Column(
            "id", _DIGEST, sa.ForeignKey("bridge_correlations.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("name", _DIGEST, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("status_urls", sa.Text),
    )
    op.create_index("bridge_parts_by_job", "bridge_parts", ["job_id"])
