"""Adds the orders that have started, the parents of receipts, declared limits and the time of a cancel."""

import hashlib
import json
import math
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"

_IN_EVERY_STAGE = (
    "run_at started_at size attempt failures lapses collected worker reason error error_type suspicion"
)
_NEW_COLUMNS: tuple[tuple[str, str, Any], ...] = (
    ("queue_requests", "declaration", sa.Text()),
    ("queue_pending", "order_key", sa.Text()),
    ("queue_running", "cancelled_at", sa.Double()),
    ("queue_receipts", "first_parent", sa.BigInteger()),
    ("queue_receipts", "last_parent", sa.BigInteger()),
)
_WEEK = 7 * 86_400
_RECEIPT_SECONDS = 30 * 86_400
_SLACK = 1  # second, around an attempt


def upgrade() -> None:
    op.execute("DROP VIEW queue_jobs")
    for table, name, kind in _NEW_COLUMNS:
        op.add_column(table, sa.Column(name, kind))
    orders = op.create_table(
        "queue_started_orders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job_order", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("queue_started_orders_expiry", "queue_started_orders", ["expires_at"])
    op.create_table(
        "queue_declarations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("declaration", sa.Text),
        sa.Column("applied", sa.Boolean, nullable=False),
    )
    op.execute("UPDATE queue_running SET cancelled_at = started_at WHERE reason IS NOT NULL")
    _create_view(op.get_bind().dialect.name == "postgresql")
    _recall_orders(orders)
    _find_possible_parents()


def _recall_orders(orders: sa.Table) -> None:
    connection, pending = op.get_bind(), []
    started: dict[str, tuple[str, float]] = {}
    query = """SELECT seq, kind, batch_id, policies, job_order, status, started_at FROM queue_jobs
        WHERE job_order IS NOT NULL AND policies LIKE :replacing AND collected = 0"""
    for job in connection.execute(sa.text(query), {"replacing": '%"mode":"replace"%'}):
        parts = (
            "coalesce",
            job.kind,
            job.batch_id or "",
            json.loads(job.policies)["coalesce"].get("key", ""),
        )
        key = hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()
        if job.status in ("scheduled", "blocked", "ready"):
            pending.append({"seq": job.seq, "key": key})
        if job.started_at:
            order, at = started.get(key, ("", 0))
            own = "".join(part.zfill(20) for part in job.job_order.split("-"))
            started[key] = max(order, own), max(at, job.started_at)
    if pending:
        connection.execute(sa.text("UPDATE queue_pending SET order_key = :key WHERE seq = :seq"), pending)
    rows = [{"id": key, "job_order": order, "expires_at": at + _WEEK} for key, (order, at) in started.items()]
    op.bulk_insert(orders, rows)


def _find_possible_parents() -> None:
    """A receipt's key is not stored, but a child's receipt was made while its parent ran.

    So each receipt lasts as long as any job that ran when it was made, and that can still run again.
    """
    query = """SELECT seq, ended_at, coalesce(
            (SELECT started_at FROM queue_errors WHERE seq = job.seq AND attempt = 1),
            CASE WHEN attempt = 1 THEN started_at END, created_at) AS began_at
        FROM queue_jobs job WHERE attempt > 0 AND status <> 'succeeded' ORDER BY began_at"""
    connection = op.get_bind()
    spans: list[dict[str, float]] = []  # times at which such jobs ran, without overlap
    for seq, ended_at, began_at in connection.execute(sa.text(query)):
        since, until = (
            began_at + _RECEIPT_SECONDS - _SLACK,
            (ended_at or math.inf) + _RECEIPT_SECONDS + _SLACK,
        )
        if not spans or since > spans[-1]["until"]:
            spans.append({"since": since, "until": until, "first": seq, "last": seq})
        span = spans[-1]
        span.update(
            until=max(span["until"], until), first=min(span["first"], seq), last=max(span["last"], seq)
        )
    if spans:
        update = """UPDATE queue_receipts SET first_parent = :first, last_parent = :last
            WHERE expires_at BETWEEN :since AND :until AND outcome IS NOT NULL"""
        connection.execute(sa.text(update), spans)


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
            pending.coalesce_key, running.cancelled_at,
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
