"""An event, and the choice of the event for a verdict."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from bridge.drain.domain.request import Request, key_of, shown
from bridge.drain.domain.verdict import Outcome, Verdict, json_object

UNPOSTABLE = (Outcome.MALFORMED, Outcome.UNMATCHED)


class EventStatus(StrEnum):
    ACCEPTED = "accepted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CONFLICT = "conflict"  # another message reused the correlation id; the first request goes on


class Event(NamedTuple):
    key: str  # identifies what happened, so that it is recorded once however often it is noticed
    event_id: str  # the same as the key, unless an earlier event is being repeated for a duplicate
    id: str  # of its request in the ledger
    correlation: str
    job_id: str | None
    status: str
    error_code: str | None
    error: str | None
    at: float
    error_type: str | None = None
    message_id: str | None = None

    def as_json(self) -> dict[str, str | None]:
        at = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")
        return {
            "event_id": self.event_id,
            "correlation_id": self.correlation,
            "message_id": self.message_id,
            "job_id": self.job_id,
            "status": self.status,
            "error_code": self.error_code,
            "error_type": self.error_type,
            "error": self.error,
            "at": at.replace("+00:00", "Z"),
        }


def event_for(request: Request, verdict: Verdict, now: float, latest: Event | None, in_use: bool) -> Event:
    """`latest` is the request's latest event. A correlation is `in_use` if it may have a job."""
    # A redelivery of an accepted message gets the same key, unless it has had to make a new job.
    key = key_of(request.id, request.order, verdict.reason or verdict.job_id or "")
    if verdict.outcome is Outcome.DUPLICATE and latest:
        return latest._replace(key=key)
    subject = (key, key, request.id, request.correlation)
    if verdict.completes:
        return Event(
            *subject, verdict.job_id, EventStatus.ACCEPTED, None, None, now, None, request.message_id
        )
    foreign = verdict.outcome is Outcome.CONFLICT or (verdict.outcome in UNPOSTABLE and in_use)
    status = EventStatus.CONFLICT if foreign else EventStatus.FAILED
    error = shown(_gist(verdict)) or None
    return Event(*subject, None, status, verdict.reason, error, now, None, request.message_id)


def ending_key(accepted_key: str) -> str:
    return key_of(accepted_key, "ended")


def success_after(accepted: Event) -> Event:
    """For a message that made no job: its list was empty, or it made only signals."""
    key = ending_key(accepted.key)
    return accepted._replace(key=key, event_id=key, status=EventStatus.SUCCEEDED)


def _gist(verdict: Verdict) -> str:
    """Keeps only the sentences of a JSON answer, because validators such as FastAPI's quote the request."""
    words = verdict.description.removeprefix(verdict.which_job)
    if not words.startswith(("{", "[")):
        return verdict.description
    said = "; ".join(_sentences(json_object(words.encode())))
    return verdict.which_job + (
        said or f"the target answered {verdict.status}; the dead letter has its full answer"
    )


def _sentences(value: object) -> list[str]:
    if isinstance(value, list):
        return [sentence for item in value for sentence in _sentences(item)]
    if isinstance(value, dict):
        return _sentences([*map(value.get, ("title", "detail", "message", "msg", "error", "errors"))])
    return [value] if isinstance(value, str) else []
