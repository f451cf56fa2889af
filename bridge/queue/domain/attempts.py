"""Applies workers' reports to their jobs. A report counts only if it names the job's current attempt."""

import random
from collections.abc import Sequence

from bridge.jobs.messages import MESSAGES_QUEUE
from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_FAILED_ATTEMPTS
from bridge.queue.domain import interruptions, lifecycle, rates
from bridge.queue.domain.claims import Claimed
from bridge.queue.domain.interruptions import Interruption
from bridge.queue.domain.reports import AttemptReport
from bridge.queue.domain.waits import OpenWaits
from bridge.queue.storage.records import AttemptError, JobRow, ProgressRow, Success, seq_of
from bridge.queue.storage.transaction import Transaction

_LAPSED = '"the lease lapsed: its worker stopped reporting"'  # as JSON
_WAITS_FOR_NOTHING = '"its worker reported that it waits, but the attempt has no wait that is not over"'
_NO_RETRY = "retry: the job raised PermanentError or its worker asked for no retry, so it is not retried"
_CHILD_FAILED = "retry: a child that it waited for did not succeed, so it is not retried"
_TIME_PRECISION = 1e-5  # JSON carries times to the microsecond
_LONGEST_POSTPONEMENT = 15  # seconds
_USUAL_MAX_RETRY_DELAY = 3600


def record(tx: Transaction, calls: Sequence[Sequence[AttemptReport]]) -> list[list[str]]:
    """Applies the reports. Returns, for each call, the ids of the jobs that its worker has lost."""
    seqs = [seq_of(report.job_id) for reports in calls for report in reports]
    if _all_succeeded(tx, seqs, [report for reports in calls for report in reports]):
        return [[] for _ in calls]
    waits = OpenWaits(
        tx, {(r.job_id, r.attempt) for reports in calls for r in reports if r.event == "waiting"}
    )
    jobs = {job.id: job for job in tx.lock_jobs(seqs + waits.children)}
    lost = [
        list(dict.fromkeys(r.job_id for r in reports if not _record(tx, jobs.get(r.job_id), r, waits)))
        for reports in calls
    ]
    waits.store()
    return lost


def _all_succeeded(tx: Transaction, seqs: list[int], reports: list[AttemptReport]) -> bool:
    """The usual call has only successes, and takes one statement. If that misses any job, `record` goes on.

    It then takes the reports that were applied here for repeats, which change nothing.
    """
    if len(set(seqs) - {0}) < len(seqs) or {report.event for report in reports} != {"succeeded"}:
        return False
    successes = sorted(
        Success(seq, r.job_id, r.attempt, r.text) for seq, r in zip(seqs, reports, strict=True)
    )
    return lifecycle.succeed_together(tx, successes) == len(successes)


def lapse(tx: Transaction, job: JobRow) -> None:
    tx.log("lease_lapsed", job_id=job.id, kind=job.kind, worker=job.worker)
    job.expires_at = None
    if job.queue != MESSAGES_QUEUE:
        _interrupt(tx, job, _LAPSED, "lapse")
    elif not _end_if_cancelled(tx, job):  # a message runs no code, so it cannot be what killed its bridge
        lifecycle.retry(tx, job)
    job.worker = None


def undo_claims(tx: Transaction, calls: Sequence[Claimed]) -> None:
    """No worker received these jobs, so their attempts are not counted."""
    claims = {(job_id, call.worker, started_at) for call in calls for job_id, started_at in call.jobs}
    for job in tx.lock_jobs([seq_of(job_id) for job_id, _, _ in claims]):
        if job.status == Status.RUNNING and (job.id, job.worker, job.started_at) in claims:
            _undo_claim(tx, job)


def _undo_claim(tx: Transaction, job: JobRow) -> None:
    rates.forget_start(tx, job)
    job.attempt -= 1
    job.worker = job.started_at = None
    if not _end_if_cancelled(tx, job):
        lifecycle.put_back(tx, job)


def _record(tx: Transaction, job: JobRow | None, report: AttemptReport, waits: OpenWaits) -> bool:
    """Returns False if the worker has lost the job."""
    if job is None:
        return False
    if job.attempt != report.attempt or job.worker is None:
        interruptions.excuse_lapse(tx, job, report.attempt)
        return False
    if job.status != Status.RUNNING:  # a repeat of the report that ended the attempt is not a loss
        return report.event != "renewed" and job.status != Status.CANCELLED
    if report.event == "progressed":
        tx.progress[job.seq] = ProgressRow(job.seq, job.attempt, str(report.text))
        return True
    if report.event == "renewed":
        return _renew(tx, job, report)
    if report.event == "unstarted":
        if abs((job.started_at or 0) - report.started_at) < _TIME_PRECISION:
            _undo_claim(tx, job)
        return True
    return _end_attempt(tx, job, report, waits)


def _end_attempt(tx: Transaction, job: JobRow, report: AttemptReport, waits: OpenWaits) -> bool:
    """A success outranks a cancel: the work is done, and calling it cancelled would invite a second run."""
    if job.started_at and report.event not in ("released", "postponed"):
        tx.after_commit.durations.append((tx.now, [((job.kind, job.started_at), 1)]))
    if report.event != "postponed":  # an unfit worker did not begin it
        job.expires_at = None
    if report.event != "succeeded" and _end_if_cancelled(tx, job):
        return False
    match report.event:
        case "succeeded":
            job.result, job.error, job.error_type = report.text, None, None
            job.size += len(report.text or "")
            lifecycle.end(tx, job, Status.SUCCEEDED, lifecycle.FINISHED_FIRST if job.cancelled_at else None)
        case "retry_later":
            job.reason = report.text  # until it falls due
            lifecycle.retry(tx, job, report.delay)
        case "waiting" if waits.has_any(job):
            waits.suspend(job)
        case "waiting":
            _fail(tx, job, AttemptReport(job.id, job.attempt, "failed_for_good", _WAITS_FOR_NOTHING))
        case "released":
            lifecycle.retry(tx, job)
        case "postponed":
            job.error, job.error_type = report.text, report.error_type
            lifecycle.retry(tx, job, min(job.attempt, _LONGEST_POSTPONEMENT) * random.uniform(0.5, 1))
        case "crashed":
            _interrupt(tx, job, str(report.text), interruptions.of_crash(job))
        case _:
            _fail(tx, job, report)
    return True


def _renew(tx: Transaction, job: JobRow, report: AttemptReport) -> bool:
    """A cancelled job is renewed too: it must keep its concurrency slot for as long as it runs."""
    job.due_at = tx.now + report.lease
    if job.cancelled_at and report.stuck:
        job.reason = lifecycle.CANNOT_INTERRUPT
    tx.jobs.save(job)
    return not job.cancelled_at


def _fail(tx: Transaction, job: JobRow, report: AttemptReport) -> None:
    interruption: Interruption | None = None
    if report.suspect and not job.suspicion:
        job.lapses, job.suspicion, interruption = job.lapses + 1, "crash", "excused"
    _note_error(tx, job, str(report.text), interruption, report.error_type, report.traceback)
    job.failures += 1
    if report.event == "failed_for_good":
        lifecycle.end(tx, job, Status.FAILED, _CHILD_FAILED if report.failed_child else _NO_RETRY)
    elif job.failures >= job.max_attempts:
        lifecycle.end(tx, job, Status.FAILED, "max_attempts: every attempt failed")
    else:
        lifecycle.retry(tx, job, _back_off(job) * random.uniform(0.5, 1))
    if report.failed_child and job.status == Status.FAILED:
        tx.sql.run("reopen_steps", job_id=job.id, child_id=report.failed_child)


def _back_off(job: JobRow) -> float:
    usual = max(_USUAL_MAX_RETRY_DELAY, job.retry_delay)
    doubled = job.retry_delay * 2.0 ** min(job.failures - 1, 64)
    return min(doubled, usual if job.max_retry_delay is None else job.max_retry_delay)


def _interrupt(tx: Transaction, job: JobRow, error: str, interruption: Interruption) -> None:
    reason_to_fail = interruptions.count(tx, job, interruption)
    _note_error(tx, job, error, interruption)
    if _end_if_cancelled(tx, job):
        return
    if reason_to_fail:
        lifecycle.end(tx, job, Status.FAILED, reason_to_fail)
    else:
        lifecycle.retry(tx, job)


def _end_if_cancelled(tx: Transaction, job: JobRow) -> bool:
    if not job.cancelled_at:
        return False
    lifecycle.end(tx, job, Status.CANCELLED, lifecycle.CANCELLED)
    return True


def _note_error(
    tx: Transaction,
    job: JobRow,
    error: str,
    interruption: Interruption | None,
    error_type: str | None = None,
    traceback: str | None = None,
) -> None:
    job.error, job.error_type = error, error_type
    if job.attempt > MAX_FAILED_ATTEMPTS:
        tx.sql.run("trim_errors", seq=job.seq, kept=MAX_FAILED_ATTEMPTS - 1)
    details = (interruption, error_type, traceback)
    tx.errors.append(AttemptError(job.seq, job.attempt, job.worker, error, job.started_at, tx.now, *details))
