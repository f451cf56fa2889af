"""An event, and which one a verdict calls for, decided from plain values."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from bridge.drain.request import Request, key_of, shown
from bridge.drain.verdict import Outcome, Verdict, json_object


class Status(StrEnum):
    ACCEPTED = "accepted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CONFLICT = "conflict"  # of a message under the correlation id of another request, which goes on


class Event(NamedTuple):
    key: str  # stands for the occasion, which is told once however often it is noticed
    event_id: str  # the key, unless the event is being told again for a duplicate
    id: str  # of its request in the ledger
    correlation: str
    job_id: str | None
    status: str
    error_code: str | None
    error: str | None
    at: float
    error_type: str | None = None

    def as_json(self) -> dict[str, str | None]:
        at = datetime.fromtimestamp(self.at, UTC).isoformat(timespec="milliseconds")
        return {
            "event_id": self.event_id,
            "correlation_id": self.correlation,
            "job_id": self.job_id,
            "status": self.status,
            "error_code": self.error_code,
            "error_type": self.error_type,
            "error": self.error,
            "at": at.replace("+00:00", "Z"),
        }


def event_for(request: Request, verdict: Verdict, now: float, latest: Event | None, in_use: bool) -> Event:
    """`latest` is the request's latest event. A correlation is `in_use` if it may have a job."""
    # A message that comes again after its acceptance is a duplicate with the same key, and so no resend.
    key = key_of(request.id, request.order, verdict.reason)
    if verdict.outcome is Outcome.DUPLICATE and latest:
        return latest._replace(key=key)
    subject = (key, key, request.id, request.correlation)
    if verdict.completes:
        return Event(*subject, verdict.job_id, Status.ACCEPTED, None, None, now)
    foreign = verdict.outcome is Outcome.CONFLICT or (verdict.outcome is Outcome.MALFORMED and in_use)
    status = Status.CONFLICT if foreign else Status.FAILED
    return Event(*subject, None, status, verdict.reason, shown(_gist(verdict)) or None, now)


def _gist(verdict: Verdict) -> str:
    """Only the sentences of a JSON answer: validators such as FastAPI's put the request beside them."""
    if not verdict.description.startswith(("{", "[")):
        return verdict.description
    said = _sentences(json_object(verdict.description.encode()))
    return "; ".join(said) or f"the target answered {verdict.status}; the dead letter has its words"


def _sentences(value: object) -> list[str]:
    if isinstance(value, list):
        return [sentence for item in value for sentence in _sentences(item)]
    if isinstance(value, dict):
        return _sentences(
            [value.get(name) for name in ("title", "detail", "message", "msg", "error", "errors")]
        )
    return [value] if isinstance(value, str) else []
