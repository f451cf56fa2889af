"""What the target's answers say of a job, decided from plain values."""

from dataclasses import dataclass
from typing import Any

import httpx

from bridge.drain.body import ABSENT, field_at
from bridge.drain.events.event import Status
from bridge.drain.events.settings import EventSettings
from bridge.drain.request import shown

_ERROR_FIELDS = ("error.message", "error", "reason", "message")
# With any other `error_type`, the error is an uncaught exception's text, which may quote a secret.
_TYPES_WITH_PUBLIC_TEXT = (ABSENT, None, "PermanentError")


@dataclass(frozen=True, slots=True)
class Ending:
    status: Status
    error_code: str | None = None
    error: str | None = None
    error_type: str | None = None


NOT_FOUND = Ending(Status.FAILED, "JobNotFound", "the target does not know the job, which may have run")
TOO_OLD = Ending(
    Status.FAILED, "JobTimedOut", "no ending was seen within BRIDGE_JOB_MAX_AGE_SECONDS; the job may yet run"
)
NO_STATUS_URL = Ending(
    Status.FAILED, "NoStatusUrl", "the target gave no status_url on its own origin; the job may have run"
)


def path_at(target: httpx.URL, reference: str | None) -> str | None:
    """The path and query that `reference` leads to, if that is on the target's origin."""
    if not reference:
        return None
    try:
        url = target.join(reference)
    except (httpx.InvalidURL, ValueError):
        return None
    same = (url.scheme, url.raw_host, url.port) == (target.scheme, target.raw_host, target.port)
    return url.raw_path.decode() if same else None


def ending_of(job: Any, settings: EventSettings) -> Ending | None:
    """None while the job goes on, or if the answer says nothing that we know."""
    word = (_first_text(job, settings.job_status_fields) or "").strip().lower()
    if word in settings.job_success_statuses:
        return Ending(Status.SUCCEEDED)
    if word not in settings.job_failure_statuses:
        return None
    reason = _first_text(job, ("reason",)) or ""
    # Our queue shows both kinds of shed job as discarded.
    code = "dropped" if word == "discarded" and reason.startswith("max_blocked") else word
    public = field_at(job, "error_type") in _TYPES_WITH_PUBLIC_TEXT
    error = _first_text(job, _ERROR_FIELDS) if public else None
    error_type = _first_text(job, ("error_type",))
    return Ending(Status.FAILED, code, error and shown(error), error_type and shown(error_type))


def _first_text(job: Any, fields: tuple[str, ...]) -> str | None:
    values = (field_at(job, field) for field in fields)
    return next((value for value in values if value and isinstance(value, str)), None)
