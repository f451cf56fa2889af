"""What an operator does to jobs and queues."""

from bridge.audit import Operator
from bridge.jobs.status import ENDED, PENDING, Status
from bridge.jobs.wire import MAX_JOBS, ErrorCode
from bridge.queue.domain import lifecycle
from bridge.queue.errors import ApiError
from bridge.queue.storage import retention
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.filters import JobFilter, find_jobs
from bridge.queue.storage.reading import View, get_job
from bridge.queue.storage.records import JobRow, seq_of
from bridge.queue.storage.transaction import Transaction

UNENDED = PENDING | {Status.RUNNING}
RETRIABLE = ENDED - {Status.SUCCEEDED}


def cancel(tx: Transaction, job_id: str, operator: Operator) -> None:
    lifecycle.cancel(tx, job := _lock(tx, job_id, UNENDED, "cancelled"))
    AuditedAction(operator, "cancel", f"job {job_id}").record(tx, [job.seq])


def retry(tx: Transaction, job_id: str, operator: Operator) -> None:
    start_afresh(tx, job := _lock(tx, job_id, RETRIABLE, "retried"))
    AuditedAction(operator, "retry", f"job {job_id}").record(tx, [job.seq])


def start_afresh(tx: Transaction, job: JobRow) -> None:
    """A job that was not yet due keeps its time, unless that was a back-off or the timeout of a wait."""
    keeps_time = job.run_at > tx.now and not (
        job.failures or (job.attempt and tx.sql.rows("open_steps", ids=[job.id]))
    )
    job.failures, job.lapses, job.suspicion, job.reason = 0, 0, None, None
    lifecycle.retry_at(tx, job, job.run_at if keeps_time else tx.now)


def delete(tx: Transaction, job_id: str, operator: Operator) -> View:
    job = _lock(tx, job_id, ENDED, "deleted")
    as_it_was = get_job(tx.sql, job_id)
    AuditedAction(operator, "delete", f"job {job_id}").record(tx, [job.seq])
    retention.delete_jobs(tx, [job.seq])
    return as_it_was


def pause(tx: Transaction, queue: str, operator: Operator) -> None:
    AuditedAction(operator, "pause", f"queue {queue}").record(tx)
    tx.sql.run("pause_queue", queue=queue)


def resume(tx: Transaction, queue: str, operator: Operator) -> None:
    AuditedAction(operator, "resume", f"queue {queue}").record(tx)
    tx.sql.run("resume_queue", queue=queue)
    kinds = tx.sql.column("ready_kinds", queue=queue)
    tx.after_commit.ready.update((queue, kind) for kind in kinds)


def clear_some(tx: Transaction, queue: str, before: int, action: AuditedAction) -> int | None:
    """Cancels some of a queue's pending jobs. Returns how many, or None if there were none left."""
    seqs: list[int] = []
    # Ready jobs go last, because cancelling one would unblock a job that is about to be cancelled.
    for status in (Status.SCHEDULED, Status.BLOCKED, Status.READY):
        if room := MAX_JOBS - len(seqs):
            seqs += find_jobs(tx.sql, JobFilter(frozenset({status}), queue=queue), room, before).seqs
    pending = [job for job in tx.lock_jobs(seqs) if job.status in PENDING]
    for job in pending:
        lifecycle.cancel(tx, job)
    action.record(tx, [job.seq for job in pending])
    return len(pending) if seqs else None


def cancel_some_members(
    tx: Transaction, batch_id: str, before: int | None, action: AuditedAction
) -> int | None:
    """Cancels some of a batch's jobs. Returns the next call's `before`, or None at the end."""
    found = find_jobs(tx.sql, JobFilter(batch_id=batch_id), MAX_JOBS, before)
    unended = [job for job in tx.lock_jobs(found.seqs) if job.status in UNENDED]
    for job in unended:
        lifecycle.cancel(tx, job)
    action.record(tx, [job.seq for job in unended])
    return found.next_cursor


def _lock(tx: Transaction, job_id: str, allowed: frozenset[Status], action: str) -> JobRow:
    for job in tx.lock_jobs([seq_of(job_id)]):
        if job.id == job_id:
            if job.status not in allowed:
                until = " until its cancel has taken effect" if job.cancelled_at else ""
                raise ApiError(
                    409, f"a job that is {job.status} cannot be {action}{until}", ErrorCode.WRONG_STATUS
                )
            return job
    raise ApiError(404, "no such job", ErrorCode.JOB_NOT_FOUND)
