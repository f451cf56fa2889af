"""What a worker has to tell the queue about its attempts, as entries of `POST /v1/work`."""

from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from bridge.jobs.client.connection import QueueError
from bridge.jobs.encoding import encode
from bridge.jobs.report_texts import sendable
from bridge.jobs.running.attempt import MAX_ENTRY_BYTES
from bridge.jobs.wire import MAX_NOTE

_MAX_ERROR_LENGTH = 4096


class Ticket(NamedTuple):
    """Names one attempt of a job."""

    job_id: str
    attempt: int


class Report(Struct, array_like=True, eq=False):
    """One entry of a list in `POST /v1/work`."""

    ticket: Ticket
    field: Literal["finished", "crashed", "release", "unstarted"]
    json: bytes
    ok: bool = False
    is_timeout: bool = False  # the job raised a timeout of its own, as an HTTP client does
    alone: bool = False  # it was part of a refused request, so it is sent by itself to find the cause
    progress: bytes = b""  # the attempt's last `work.ProgressReport`, which goes in the same request


class BadResult(Exception):
    """The queue could not store what a job returned."""

    def __init__(self, text: str, error_type: str | None = None) -> None:
        super().__init__(text)
        self.error_type = error_type


def success(ticket: Ticket, result: object) -> Report:
    """Raises `BadResult`."""
    if result is None:  # the usual case, which needs none of the slow encoder's abilities
        entry = {"job_id": ticket.job_id, "attempt": ticket.attempt, "ok": True}
        return Report(ticket, "finished", msgspec.json.encode(entry), ok=True)
    try:
        json = _entry(ticket, ok=True, result=result)
    except Exception as error:
        raise BadResult(f"the result is not JSON: {error}", type(error).__name__) from None
    if len(json) > MAX_ENTRY_BYTES:
        text = f"the result is too large: {len(json):,} bytes as JSON, and the limit is {MAX_ENTRY_BYTES:,}"
        raise BadResult(text)
    return Report(ticket, "finished", json, ok=True)


def failure(ticket: Ticket, error: str, **fields: object) -> Report:
    """`fields` are those of `work.Finished`."""
    text = sendable(error[:_MAX_ERROR_LENGTH])
    return Report(ticket, "finished", _entry(ticket, ok=False, error=text, **fields))


def retry_later(ticket: Ticket, seconds: float) -> Report:
    return Report(ticket, "finished", _entry(ticket, ok=False, retry_after=seconds))


def waiting(ticket: Ticket) -> Report:
    return Report(ticket, "finished", _entry(ticket, ok=False, waits=True))


def crash(ticket: Ticket, error: str) -> Report:
    return Report(ticket, "crashed", _entry(ticket, error=error))


def release(ticket: Ticket) -> Report:
    return Report(ticket, "release", _entry(ticket))


def unstarted(ticket: Ticket, started_at: datetime) -> Report:
    return Report(ticket, "unstarted", _entry(ticket, started_at=started_at))


def after_refusal(taken: list[Report], error: QueueError) -> list[Report]:
    """One result that the queue will not take must not hold up the others."""
    if len(taken) > 1:
        return [msgspec.structs.replace(report, alone=True) for report in taken]
    return [failure(taken[0].ticket, f"the result was refused: {error}", retry=False)]


def progress(ticket: Ticket, fraction: float, note: str | None) -> bytes:
    return _entry(ticket, fraction=fraction, note=note and sendable(note)[:MAX_NOTE])


def timeout_text(timeout: float) -> str:
    return f"timed out: still running after its timeout of {timeout:g} s"


def _entry(ticket: Ticket, **fields: object) -> bytes:
    return encode({"job_id": ticket.job_id, "attempt": ticket.attempt, **fields})
