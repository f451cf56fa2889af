"""Reads from the target's answer whether a job has ended, and how."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bridge.drain.domain.body import ABSENT, field_at
from bridge.drain.domain.request import shown
from bridge.drain.events.event import EventStatus
from bridge.drain.settings import EventSettings

_ERROR_FIELDS = ("error.message", "error", "reason", "message")
# With any other `error_type`, the error is an uncaught exception's text, which may quote a secret.
_TYPES_WITH_PUBLIC_TEXT = (ABSENT, None, "PermanentError")


@dataclass(frozen=True, slots=True)
class Ending:
    status: EventStatus
    error_code: str | None = None
    error: str | None = None
    error_type: str | None = None
    gone: bool = False  # our queue itself says that it does not have the job


_failed = partial(Ending, EventStatus.FAILED)
NOT_FOUND = _failed("JobNotFound", "the target does not know the job, which may have run")
GONE = replace(NOT_FOUND, gone=True)
TIMED_OUT = _failed("JobTimedOut", "no ending was seen in time; the job may yet run")
NO_STATUS_URL = _failed(
    "NoStatusUrl", "the target gave no status_url or Location on its own origin; the job may have run"
)


def status_of(job: Any, settings: EventSettings) -> str:
    """The job's status in lower case, or nothing if the answer has none."""
    return (_first_text(job, settings.job_status_fields) or "").strip().lower()


def ending_of(job: Any, settings: EventSettings) -> Ending | None:
    """Returns None if the job is still running, or if its status is not a word that we know."""
    word = status_of(job, settings)
    if word in settings.job_success_statuses:
        return Ending(EventStatus.SUCCEEDED)
    if word not in settings.job_failure_statuses:
        return None
    reason = _first_text(job, ("reason",)) or ""
    # Our queue reports a job that `max_blocked` dropped as "discarded".
    code = "dropped" if word == "discarded" and reason.startswith("max_blocked") else word
    public = field_at(job, "error_type") in _TYPES_WITH_PUBLIC_TEXT
    error = _first_text(job, _ERROR_FIELDS) if public else None
    error_type = _first_text(job, ("error_type",))
    return Ending(EventStatus.FAILED, code, error and shown(error), error_type and shown(error_type))


def _first_text(job: Any, fields: tuple[str, ...]) -> str | None:
    values = (field_at(job, field) for field in fields)
    return next((value for value in values if value and isinstance(value, str)), None)
