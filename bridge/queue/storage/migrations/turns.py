"""Adds tenants and turns, expiry, ordered keys, the cause of a suspicion and a worker's sign-off.

A pending job's turn is its `seq`, so the jobs keep their order. An older service that is still running cannot
write the new lanes, and so makes no job ready.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

_STAGES = ("queue_pending", "queue_running", "queue_ended")
_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "queue_requests": {"max_retry_delay": sa.Double, "tenant": sa.Text},
    "queue_pending": {
        "turn": sa.BigInteger,
        "turn_of": sa.Text,
        "blocked_priority": sa.Integer,
        "ordered": sa.Boolean,
        "expires_at": sa.Double,
    },
    "queue_running": {"turn": sa.BigInteger, "expires_at": sa.Double},
    "queue_workers": {"left_at": sa.Double},
}
_IN_LINE = "queue kind suspect priority turn seq"
_REPLACED_INDEXES = {
    "offered": (_IN_LINE, "status = 'ready' AND NOT parked"),
    "rate_limited": (f"rate_key {_IN_LINE}", "status = 'ready' AND rate_key IS NOT NULL"),
    "blocked": ("slot blocked_priority turn seq", "status = 'blocked'"),
    "holding": (
        "slot priority seq",
        "(status = 'ready' OR ordered AND status = 'scheduled') AND slot IS NOT NULL",
    ),
}
_NEW_INDEXES = {
    "ready_by_tenant": (
        "queue priority turn_of kind parked turn",
        "status = 'ready' AND turn_of IS NOT NULL",
    ),
    "blocked_by_tenant": ("slot blocked_priority turn_of turn", "status = 'blocked' AND turn_of IS NOT NULL"),
    "expiring": ("expires_at seq", "expires_at IS NOT NULL"),
}


def upgrade() -> None:
    postgresql = op.get_bind().dialect.name == "postgresql"
    if postgresql:
        op.execute("SET LOCAL enable_seqscan = on")
    _add_columns()
    for name in _REPLACED_INDEXES:
        op.drop_index(f"queue_pending_{name}")
    _name_suspicions()
    op.execute(
        """UPDATE queue_pending SET turn = seq, suspect = coalesce(suspicion = 'lapse', false),
        blocked_priority = CASE WHEN status = 'blocked' THEN priority END,
        turn_of = CASE WHEN status = 'blocked' THEN '' END"""
    )
    for name, (columns, where) in (_REPLACED_INDEXES | _NEW_INDEXES).items():
        condition = sa.text(where)
        op.create_index(
            f"queue_pending_{name}",
            "queue_pending",
            columns.split(),
            sqlite_where=condition,
            postgresql_where=condition,
        )
    _list_lanes(postgresql)
    _create("queue_with_tenants", {"queue": sa.Text})
    key = {"queue": sa.Text, "priority": sa.Integer, "kind": sa.Text, "shard": sa.Integer}
    _create("queue_rounds", key, turn=sa.BigInteger)
    _create("queue_last_seq", {"id": sa.Integer}, seq=sa.BigInteger)


def _add_columns() -> None:
    for table, columns in _NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    for table in _STAGES:
        op.add_column(table, sa.Column("suspicion", sa.Text))


def _name_suspicions() -> None:
    """Every job that was a suspect stays one. Revision 1 did not say what had interrupted a job."""
    for table in _STAGES:
        op.execute(
            f"""UPDATE {table} SET suspicion = CASE WHEN lapses > 1 AND 1 < (
                SELECT count(*) FROM queue_errors WHERE seq = {table}.seq AND interruption = 'lapse')
            THEN 'lapse' ELSE 'crash' END WHERE lapses > 0"""
        )


def _list_lanes(postgresql: bool) -> None:
    op.drop_table("queue_lanes")
    key = {"queue": sa.Text, "kind": sa.Text, "suspect": sa.Boolean, "shard": sa.Integer, "band": sa.Integer}
    _create("queue_lanes", key, priority=sa.Integer, turn=sa.BigInteger, seq=sa.BigInteger)
    band = "CASE WHEN priority < 10 THEN greatest(priority, -10) ELSE 2147483647 END" if postgresql else "0"
    op.execute(
        f"""INSERT INTO queue_lanes SELECT queue, kind, suspect, 0, {band} AS band, min(priority), min(seq), 0
        FROM queue_pending WHERE status = 'ready' AND NOT parked GROUP BY queue, kind, suspect, band"""
    )


def _create(table: str, key: dict[str, Any], **others: Any) -> None:
    columns = (
        sa.Column(name, kind, nullable=False, autoincrement=False) for name, kind in (key | others).items()
    )
    op.create_table(table, *columns, sa.PrimaryKeyConstraint(*key))
