"""Applies workers' reports to their jobs. A report counts only if it names the job's current attempt."""

import random
from collections.abc import Sequence
from typing import Literal

import orjson
from msgspec import Struct

from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.wire import Crashed, Finished, Status, WorkRequest
from bridge.queue.domain import lifecycle, payloads, rates
from bridge.queue.domain.claims import Claimed
from bridge.queue.storage.records import AttemptError, JobRow, Success, seq_of
from bridge.queue.storage.transaction import Transaction

_MAX_LAPSES = 3  # after its first lapse or crash a job is a suspect, and runs alone in its process
_NO_RETRY = "retry: the job raised PermanentError or its worker asked for no retry, so it is not retried"
_LONGEST_ERROR = 16_384
_TIME_PRECISION = 1e-5  # JSON carries times to the microsecond
_LONGEST_POSTPONEMENT = 15  # seconds
_Event = Literal[
    "succeeded", "failed", "failed_for_good", "postponed", "crashed", "released", "unstarted", "renewed"
]


class AttemptReport(Struct, gc=False):
    job_id: str
    attempt: int
    event: _Event
    text: str | None = None  # the result or the error, as JSON
    error_type: str | None = None
    unfit: bool = False
    suspect: bool = False
    lease: float = 0
    stuck: bool = False
    started_at: float = 0


def reports_in(request: WorkRequest) -> list[AttemptReport]:
    reports = [_finished(f"finished.{number}", each) for number, each in enumerate(request.finished)]
    for n, each in enumerate(request.crashed):
        reports.append(AttemptReport(each.job_id, each.attempt, "crashed", _error_of(f"crashed.{n}", each)))
    reports += [AttemptReport(each.job_id, each.attempt, "released") for each in request.release]
    for u in request.unstarted:
        reports.append(AttemptReport(u.job_id, u.attempt, "unstarted", started_at=u.started_at.timestamp()))
    for r in request.renew:
        reports.append(AttemptReport(r.job_id, r.attempt, "renewed", lease=request.lease, stuck=r.stuck))
    return reports


def _finished(field: str, entry: Finished) -> AttemptReport:
    if entry.ok:
        result = None if entry.result is None else payloads.encode(entry.result, f"{field}.result")
        return AttemptReport(entry.job_id, entry.attempt, "succeeded", result)
    event: _Event = "failed" if entry.retry else "failed_for_good"
    error, error_type = _error_of(field, entry), entry.error_type
    return AttemptReport(entry.job_id, entry.attempt, event, error, error_type, entry.unfit, entry.suspect)


def _error_of(field: str, entry: Finished | Crashed) -> str:
    return payloads.encode(entry.error and entry.error[:_LONGEST_ERROR], f"{field}.error")


def record(tx: Transaction, calls: Sequence[Sequence[AttemptReport]]) -> list[list[str]]:
    """Applies the reports. Returns, for each call, the ids of the jobs that its worker has lost."""
    seqs = [seq_of(report.job_id) for reports in calls for report in reports]
    if _all_succeeded(tx, seqs, [report for reports in calls for report in reports]):
        return [[] for _ in calls]
    jobs = {job.id: job for job in tx.lock_jobs(seqs, mostly_running=True)}
    return [
        list(dict.fromkeys(r.job_id for r in reports if not _record(tx, jobs.get(r.job_id), r)))
        for reports in calls
    ]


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
    _crash(tx, job, orjson.dumps("the lease lapsed: its worker stopped reporting").decode())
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
        lifecycle.retry(tx, job)


def _record(tx: Transaction, job: JobRow | None, report: AttemptReport) -> bool:
    if job is None or job.attempt != report.attempt:
        return False
    if job.status != Status.RUNNING:  # a repeat of the report that ended the attempt is not a loss
        return report.event != "renewed" and job.worker is not None and job.status != Status.CANCELLED
    if report.event == "renewed":
        return _renew(tx, job, report)
    if report.event == "unstarted":
        if abs((job.started_at or 0) - report.started_at) < _TIME_PRECISION:
            _undo_claim(tx, job)
        return True
    if _end_if_cancelled(tx, job):
        return False
    match report.event:
        case "succeeded":
            job.result, job.error, job.error_type = report.text, None, None
            job.size += len(report.text or "")
            lifecycle.end(tx, job, Status.SUCCEEDED)
        case "released":
            lifecycle.retry(tx, job)
        case "postponed":
            job.error, job.error_type = report.text, report.error_type
            lifecycle.retry(tx, job, min(job.attempt, _LONGEST_POSTPONEMENT) * random.uniform(0.5, 1))
        case "crashed":
            _crash(tx, job, str(report.text))
        case _:
            _fail(tx, job, report)
    return True


def _renew(tx: Transaction, job: JobRow, report: AttemptReport) -> bool:
    """A cancelled job is renewed too: it must keep its concurrency slot for as long as it runs."""
    job.due_at = tx.now + report.lease
    if job.reason and report.stuck:
        job.reason = lifecycle.CANCEL_WAITS
    tx.jobs.save(job)
    return job.reason is None


def _fail(tx: Transaction, job: JobRow, report: AttemptReport) -> None:
    _note_error(tx, job, str(report.text), report.error_type)
    job.failures += 1
    if report.suspect:
        job.lapses = job.lapses or 1
    if report.event == "failed_for_good":
        lifecycle.end(tx, job, Status.FAILED, _NO_RETRY)
    elif job.failures >= job.max_attempts:
        lifecycle.end(tx, job, Status.FAILED, "max_attempts: every attempt failed")
    else:
        delay = min(job.retry_delay * 2 ** min(job.failures - 1, 64), MAX_SECONDS)
        lifecycle.retry(tx, job, delay * random.uniform(0.5, 1))


def _crash(tx: Transaction, job: JobRow, error: str) -> None:
    _note_error(tx, job, error)
    job.lapses += 1
    if _end_if_cancelled(tx, job):
        return
    if job.lapses >= _MAX_LAPSES:
        lifecycle.end(tx, job, Status.FAILED, f"lease: {_MAX_LAPSES} attempts crashed or lost their lease")
    else:
        lifecycle.retry(tx, job)


def _end_if_cancelled(tx: Transaction, job: JobRow) -> bool:
    if job.reason:
        lifecycle.end(tx, job, Status.CANCELLED, lifecycle.CANCELLED)
    return job.reason is not None


def _note_error(tx: Transaction, job: JobRow, error: str, error_type: str | None = None) -> None:
    job.error, job.error_type = error, error_type
    tx.errors.append(AttemptError(job.seq, job.attempt, job.worker, error, job.started_at, tx.now))
