"""Checks what a work call says about its attempts, and cuts its texts to the sizes that are stored."""

from typing import Literal

from msgspec import Struct

from bridge import exact_json
from bridge.jobs.report_texts import cut_traceback, sendable
from bridge.jobs.wire import MAX_NOTE
from bridge.jobs.work import Crashed, Finished, ProgressReport, WorkRequest
from bridge.queue.domain import payloads
from bridge.queue.errors import ApiError

_LONGEST_ERROR = 16_384
_LONGEST_ERROR_TYPE = 256
_Event = Literal[
    "succeeded",
    "failed",
    "failed_for_good",
    "retry_later",
    "waiting",
    "postponed",
    "progressed",
    "crashed",
    "released",
    "unstarted",
    "renewed",
]


class AttemptReport(Struct, gc=False):
    job_id: str
    attempt: int
    event: _Event
    text: str | None = None  # the result, the error or the progress as JSON, or why it is to run later
    error_type: str | None = None
    unfit: bool = False
    suspect: bool = False
    lease: float = 0
    stuck: bool = False
    started_at: float = 0
    traceback: str | None = None  # as JSON
    delay: float = 0
    failed_child: str | None = None


def reports_in(request: WorkRequest) -> list[AttemptReport]:
    """Progress comes first, so that it is kept when the same call ends its attempt."""
    reports = [_progressed(each) for each in request.progress]
    reports += [_finished(f"finished.{number}", each) for number, each in enumerate(request.finished)]
    for n, each in enumerate(request.crashed):
        reports.append(AttemptReport(each.job_id, each.attempt, "crashed", _error_of(f"crashed.{n}", each)))
    reports += [AttemptReport(each.job_id, each.attempt, "released") for each in request.release]
    for u in request.unstarted:
        reports.append(AttemptReport(u.job_id, u.attempt, "unstarted", started_at=u.started_at.timestamp()))
    for r in request.renew:
        reports.append(AttemptReport(r.job_id, r.attempt, "renewed", lease=request.lease, stuck=r.stuck))
    return reports


def _finished(field: str, entry: Finished) -> AttemptReport:
    if entry.retry_after is not None or entry.waits:
        return _run_later(field, entry)
    if entry.ok:
        result = None if entry.result is None else payloads.encode(entry.result, f"{field}.result")
        return AttemptReport(entry.job_id, entry.attempt, "succeeded", result)
    event: _Event = "failed" if entry.retry else "failed_for_good"
    error = _error_of(field, entry)
    error_type = sendable(entry.error_type or "").replace("\0", "?")[:_LONGEST_ERROR_TYPE] or None
    report = AttemptReport(entry.job_id, entry.attempt, event, error, error_type, entry.unfit, entry.suspect)
    report.failed_child = entry.failed_child
    if entry.traceback:
        report.traceback = exact_json.dumps(cut_traceback(entry.traceback)).decode()
    return report


def _run_later(field: str, entry: Finished) -> AttemptReport:
    contradictions = {
        '"ok": true': entry.ok,
        '"retry": false': not entry.retry,
        '"unfit": true': entry.unfit,
        '"suspect": true': entry.suspect,
        "retry_after": entry.waits and entry.retry_after is not None,
    }
    field += ".waits" if entry.waits else ".retry_after"
    for other, given in contradictions.items():
        if given:
            raise ApiError(422, f"{field}: it runs the job again later, so it cannot go with {other}")
    if entry.retry_after is None:
        return AttemptReport(entry.job_id, entry.attempt, "waiting")
    reason = "retry_after: the job asked to run again later"
    if entry.error:
        reason += f" ({sendable(entry.error)[:MAX_NOTE]})".replace("\0", "?")
    return AttemptReport(entry.job_id, entry.attempt, "retry_later", reason, delay=entry.retry_after)


def _progressed(entry: ProgressReport) -> AttemptReport:
    progress = {"fraction": entry.fraction, "note": entry.note and sendable(entry.note)[:MAX_NOTE]}
    return AttemptReport(entry.job_id, entry.attempt, "progressed", exact_json.dumps(progress).decode())


def _error_of(field: str, entry: Finished | Crashed) -> str:
    return payloads.encode(entry.error and sendable(entry.error)[:_LONGEST_ERROR], f"{field}.error")
