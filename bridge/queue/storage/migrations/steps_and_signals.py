"""Adds steps, signals, waits and the parents of jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"

_IN_EVERY_STAGE = (
    "run_at started_at size attempt failures lapses collected worker reason error error_type suspicion"
)
_NEW_COLUMNS: dict[str, dict[str, Any]] = {
    "queue_requests": {"parent_id": sa.Text, "joined": sa.Boolean},
    "queue_pending": {"awaited": sa.Boolean, "waits_for": sa.Text},
    "queue_running": {"awaited": sa.Boolean},
}


def upgrade() -> None:
    op.execute("DROP VIEW queue_jobs")
    for table, columns in _NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    has_parent = sa.text("parent_id IS NOT NULL")
    op.create_index(
        "queue_requests_children",
        "queue_requests",
        ["parent_id", "seq"],
        sqlite_where=has_parent,
        postgresql_where=has_parent,
    )
    _create_tables()
    _create_view(op.get_bind().dialect.name == "postgresql")


def _create_tables() -> None:
    op.create_table(
        "queue_steps",
        *_columns(sa.Text, "job_id id", primary_key=True),
        *_columns(sa.Integer, "position number attempt size", nullable=False),
        *_columns(sa.Text, "type name status", nullable=False),
        *_columns(sa.Double, "created_at", nullable=False),
        *_columns(sa.Double, "until ended_at"),
        *_columns(sa.BigInteger, "signal"),
        *_columns(sa.Text, "signals child_id child_kind result"),
    )
    op.create_table(
        "queue_signals",
        *_columns(sa.BigInteger().with_variant(sa.Integer, "sqlite"), "seq", primary_key=True),
        *_columns(sa.Double, "created_at", nullable=False),
        *_columns(sa.Text, "name data", nullable=False),
    )
    op.create_index("queue_signals_by_name", "queue_signals", ["name", "seq"])
    op.create_index("queue_signals_by_age", "queue_signals", ["created_at"])
    for table, others in (("queue_waits", "seq"), ("queue_wakes", "")):
        op.create_table(
            table,
            *_columns(sa.Text, "cause", primary_key=True),
            *_columns(sa.BigInteger, "since", primary_key=True),
            *_columns(sa.BigInteger, others, nullable=False),
        )
    op.create_index("queue_waits_by_job", "queue_waits", ["seq"])


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, autoincrement=False, **options) for name in names.split()]


def _create_view(postgresql: bool) -> None:
    calls = "FROM queue_calls WHERE seq = request.seq"
    joined = f"SELECT group_concat(later_calls, '') FROM (SELECT later_calls {calls} ORDER BY collected)"
    if postgresql:
        joined = f"SELECT string_agg(later_calls, '' ORDER BY collected) {calls}"
    job = {
        name: f"coalesce(pending.{name}, running.{name}, ended.{name})" for name in _IN_EVERY_STAGE.split()
    }
    carried = ", ".join(f"{value} AS {name}" for name, value in job.items())
    latest_error = "FROM queue_errors WHERE seq = request.seq ORDER BY attempt DESC LIMIT 1"
    op.execute(
        f"""CREATE VIEW queue_jobs AS
        SELECT request.*, {carried}, coalesce(pending.status, ended.status, 'running') AS status,
            coalesce(pending.due_at, running.due_at) AS due_at, ended.ended_at, ended.result,
            coalesce(pending.sheddable, false) AS sheddable, coalesce(pending.parked, false) AS parked,
            pending.coalesce_key, pending.waits_for, running.cancelled_at,
            coalesce(pending.awaited, running.awaited) AS awaited,
            coalesce(pending.turn, running.turn, request.seq) AS turn,
            coalesce(pending.expires_at, running.expires_at) AS expires_at,
            CASE WHEN {job["collected"]} > 1 THEN ({joined}) END AS later_calls,
            CASE WHEN request.policies IS NOT NULL THEN (
                SELECT traceparents FROM queue_trace_links WHERE seq = request.seq) END AS trace_links,
            CASE WHEN {job["error"]} IS NOT NULL THEN (
                SELECT CASE WHEN error = {job["error"]} THEN traceback END {latest_error}) END AS traceback,
            (SELECT progress FROM queue_progress
                WHERE seq = request.seq AND attempt = {job["attempt"]}) AS progress
        FROM queue_requests request
        LEFT JOIN queue_pending pending ON pending.seq = request.seq
        LEFT JOIN queue_running running ON running.seq = request.seq
        LEFT JOIN queue_ended ended ON ended.seq = request.seq"""
    )
