"""Deletes what is no longer needed, a little in each transaction."""

from bridge.jobs.wire import MAX_JOBS
from bridge.queue.storage.schema import PRUNABLE
from bridge.queue.storage.transaction import Transaction

_HISTORY_SECONDS = 2 * 3600  # of workers seen, and of outcomes by the minute

_OLD_JOBS = f"""
    SELECT seq FROM queue_jobs job WHERE {PRUNABLE} AND ended_at < :before
    AND NOT EXISTS (SELECT 1 FROM queue_batches WHERE id = job.batch_id AND ended_at IS NULL)
    ORDER BY ended_at LIMIT :limit FOR UPDATE SKIP LOCKED"""


def prune(tx: Transaction, kept_seconds: float, now: float) -> bool:
    """Returns True if there may be more to delete."""
    before, history = now - kept_seconds, now - _HISTORY_SECONDS
    jobs = tx.sql.column(_OLD_JOBS, before=before, limit=MAX_JOBS)
    delete_jobs(tx, jobs)
    batches = _delete_some(tx, "queue_batches", "ended_at < :time", before)
    tx.sql.run("DELETE FROM queue_batch_details WHERE id IN texts(:ids)", ids=batches)
    others = [
        _delete_some(tx, "queue_receipts", "expires_at < :time", now),
        _delete_some(tx, "queue_rates", "offer_at IS NULL AND expires_at < :time", now),
        _delete_some(tx, "queue_workers", "seen_at < :time", history),
        _delete_some(tx, "queue_recurring", "next_at < :time", min(before, history)),  # no longer declared
    ]
    tx.sql.run("DELETE FROM queue_outcomes WHERE minute > 0 AND minute < :minute", minute=int(history // 60))
    return any(len(deleted) == MAX_JOBS for deleted in (jobs, batches, *others))


def delete_jobs(tx: Transaction, seqs: list[int]) -> None:
    """The jobs must have ended, and the caller must have locked them."""
    if not seqs:
        return
    for table in ("queue_errors", "queue_correlations"):
        tx.sql.run(f"DELETE FROM {table} WHERE seq IN numbers(:seqs)", seqs=seqs)
    delete = "DELETE FROM queue_jobs WHERE seq IN numbers(:seqs) RETURNING status, queue, kind"
    for status, queue, kind in tx.sql.rows(delete, seqs=seqs):
        tx.counts[status, queue, kind] -= 1


def _delete_some(tx: Transaction, table: str, condition: str, time: float) -> list[str]:
    some = f"SELECT id FROM {table} WHERE {condition} LIMIT :limit FOR UPDATE SKIP LOCKED"
    delete = f"DELETE FROM {table} WHERE id IN each[{some}] RETURNING id"
    return tx.sql.column(delete, time=time, limit=MAX_JOBS)
