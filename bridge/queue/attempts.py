"""How an attempt goes on or ends. A report counts only if it names the job's current attempt."""

import random
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Literal

import orjson

from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.wire import Crashed, Finished, Status, WorkRequest
from bridge.queue import lifecycle, payloads
from bridge.queue.storage.records import Job, seq_of
from bridge.queue.storage.transaction import Transaction

_MAX_LAPSES = 3  # the first makes a job a suspect, and the others happen while it runs alone
_LONGEST_ERROR = 16_384
_LONGEST_POSTPONEMENT = 15  # seconds


@dataclass(slots=True)
class Report:
    job_id: str
    attempt: int
    news: Literal["succeeded", "failed", "hopeless", "postponed", "crashed", "released", "renewed"]
    text: str | None = None  # the result or the error, as JSON
    error_type: str | None = None
    unfit: bool = False
    suspect: bool = False
    lease: float = 0
    stuck: bool = False


def reports_in(request: WorkRequest) -> list[Report]:
    return [
        *(_finished(f"finished.{number}", entry) for number, entry in enumerate(request.finished)),
        *(
            Report(entry.job_id, entry.attempt, "crashed", _error_of(f"crashed.{number}", entry))
            for number, entry in enumerate(request.crashed)
        ),
        *(Report(entry.job_id, entry.attempt, "released") for entry in request.release),
        *(
            Report(entry.job_id, entry.attempt, "renewed", lease=request.lease, stuck=entry.stuck)
            for entry in request.renew
        ),
    ]


def _finished(field: str, entry: Finished) -> Report:
    if entry.ok:
        result = None if entry.result is None else payloads.encode(entry.result, f"{field}.result")
        return Report(entry.job_id, entry.attempt, "succeeded", result)
    return Report(
        entry.job_id,
        entry.attempt,
        "failed" if entry.retry else "hopeless",
        _error_of(field, entry),
        entry.error_type,
        entry.unfit,
        entry.suspect,
    )


def _error_of(field: str, entry: Finished | Crashed) -> str:
    return payloads.encode(entry.error and entry.error[:_LONGEST_ERROR], f"{field}.error")


def record(tx: Transaction, calls: Sequence[Sequence[Report]]) -> list[list[str]]:
    """For each call's reports, the ids of the jobs that are no longer the worker's."""
    jobs = {job.id: job for job in tx.lock_jobs([seq_of(r.job_id) for reports in calls for r in reports])}
    return [
        list(dict.fromkeys(r.job_id for r in reports if not _record(tx, jobs.get(r.job_id), r)))
        for reports in calls
    ]


def lapse(tx: Transaction, job: Job) -> None:
    tx.log("lease_lapsed", job_id=job.id, kind=job.kind, worker=job.worker)
    _crash(tx, job, orjson.dumps("the lease lapsed: its worker stopped reporting").decode())
    job.worker = None


def undo_claims(tx: Transaction, claims: Set[tuple[str, str, float]]) -> None:
    """A claim is a job's id, its worker and its start. No worker saw it, so its attempt is not counted."""
    for job in tx.lock_jobs([seq_of(job_id) for job_id, _, _ in claims]):
        if job.status == Status.RUNNING and (job.id, job.worker, job.started_at) in claims:
            job.attempt -= 1
            job.worker = job.started_at = None
            if not _end_if_cancelled(tx, job):
                lifecycle.retry(tx, job)


def _record(tx: Transaction, job: Job | None, report: Report) -> bool:
    if job is None or job.attempt != report.attempt:
        return False
    if job.status != Status.RUNNING:  # harmless, if it only repeats the report that ended the attempt
        return report.news != "renewed" and job.worker is not None and job.status != Status.CANCELLED
    if report.news == "renewed":
        return _renew(tx, job, report)
    if _end_if_cancelled(tx, job):
        return False
    match report.news:
        case "succeeded":
            job.result, job.error = report.text, "null" if job.attempt > 1 else None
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


def _renew(tx: Transaction, job: Job, report: Report) -> bool:
    """A cancelled job is renewed too: it must keep its concurrency slot for as long as it runs."""
    job.due_at = tx.now + report.lease
    if job.reason and report.stuck:
        job.reason = lifecycle.CANCEL_WAITS
    tx.jobs.save(job)
    return job.reason is None


def _fail(tx: Transaction, job: Job, report: Report) -> None:
    _note_error(tx, job, str(report.text), report.error_type)
    job.failures += 1
    if report.suspect:
        job.lapses = job.lapses or 1
    if report.news == "hopeless":
        lifecycle.end(tx, job, Status.FAILED, "retry: its worker ruled out another attempt")
    elif job.failures >= job.max_attempts:
        lifecycle.end(tx, job, Status.FAILED, "max_attempts: every attempt failed")
    else:
        delay = min(job.retry_delay * 2 ** min(job.failures - 1, 64), MAX_SECONDS)
        lifecycle.retry(tx, job, delay * random.uniform(0.5, 1))


def _crash(tx: Transaction, job: Job, error: str) -> None:
    _note_error(tx, job, error)
    job.lapses += 1
    if _end_if_cancelled(tx, job):
        return
    if job.lapses >= _MAX_LAPSES:
        lifecycle.end(tx, job, Status.FAILED, f"lease: it lapsed, or its process died, {_MAX_LAPSES} times")
    else:
        lifecycle.retry(tx, job)


def _end_if_cancelled(tx: Transaction, job: Job) -> bool:
    if job.reason:
        lifecycle.end(tx, job, Status.CANCELLED, lifecycle.CANCELLED)
    return job.reason is not None


def _note_error(tx: Transaction, job: Job, error: str, error_type: str | None = None) -> None:
    job.error, job.error_type = error, error_type
    tx.errors.append((job.seq, job.attempt, job.worker, error, job.started_at, tx.now))
