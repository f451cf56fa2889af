"""Deletes what is no longer needed, a little in each transaction."""

from collections.abc import Sequence

from bridge import audit
from bridge.jobs.wire import MAX_JOBS
from bridge.queue.storage import selections
from bridge.queue.storage.sql import Row
from bridge.queue.storage.transaction import Transaction

_HISTORY_SECONDS = 2 * 3600  # of workers seen, and of outcomes by the minute
_RECHECK_SECONDS = 86_400
_SIGNAL_SECONDS = 30 * 86_400
_TABLES_BY_SEQ = (
    *("requests", "calls", "errors", "correlations", "progress", "trace_links", "callbacks", "audited_jobs"),
)
_LOOKS_PER_JOB = 10  # a transaction looks at this many jobs for each that it may delete


def prune_jobs(tx: Transaction, since: float, before: float) -> float:
    """Deletes some jobs that ended in that time, and returns where to go on.

    It keeps the jobs of a stored batch, and the children of a job with steps, which may yet wait for them.
    """
    reach = _LOOKS_PER_JOB * MAX_JOBS
    [until] = tx.sql.column("nth_end_time", since=since, time=before, skip=reach) or [before]
    jobs = tx.sql.rows("old_jobs", since=since, time=until, limit=MAX_JOBS)
    delete_jobs(tx, [seq for seq, _ in jobs])
    return float(jobs[-1][1] if len(jobs) == MAX_JOBS else until)


def prune_records(tx: Transaction, kept_seconds: float, now: float) -> bool:
    """Returns True if there may be more to delete. A batch goes after its callbacks and before its jobs."""
    before, history = now - kept_seconds, now - _HISTORY_SECONDS
    batches = tx.sql.column("prune_batches", time=before, limit=MAX_JOBS)
    tx.sql.delete("delete_batch_details", batches)
    others = [
        tx.sql.column(query, time=time, limit=MAX_JOBS)
        for query, time in (
            ("prune_started_orders", now),
            ("prune_rates", now),
            ("prune_audit", now - audit.KEPT_SECONDS),
            ("prune_signals", now - _SIGNAL_SECONDS),
            ("prune_workers", history),
            ("prune_recurring", min(before, history)),  # no longer declared
        )
    ]
    others.append(tx.sql.column("prune_rounds", limit=MAX_JOBS))
    selections.prune(tx, now)
    tx.sql.run("prune_outcomes", minute=int(history // 60))
    return any(len(deleted) == MAX_JOBS for deleted in (batches, _prune_receipts(tx, now), *others))


def _prune_receipts(tx: Transaction, now: float) -> Sequence[Row]:
    """A child's receipt stays for as long as its parent, which may be retried. Returns those looked at."""
    expired = tx.sql.rows("expired_receipts", time=now, limit=MAX_JOBS)
    if kept := [key for key, has_parent in expired if has_parent]:
        tx.sql.run("extend_receipts", ids=kept, until=now + _RECHECK_SECONDS)
    tx.sql.delete("delete_receipts", [key for key, has_parent in expired if not has_parent])
    return expired


def trim_lanes(tx: Transaction) -> None:
    tx.queues_to_trim.update(tx.sql.column("offering_queues"))


def delete_jobs(tx: Transaction, seqs: list[int]) -> None:
    """The jobs must have ended, and the caller must have locked them."""
    tx.sql.delete("delete_steps", seqs)  # first, since it needs the jobs' ids
    for table in _TABLES_BY_SEQ:
        tx.sql.delete(f"delete_{table}", seqs)
    for status, queue, kind in tx.sql.rows("delete_jobs", seqs=seqs) if seqs else ():
        tx.counts[status, queue, kind] -= 1
