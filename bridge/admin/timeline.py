"""Puts what is known of a message in one order: the bus, its tries, its verdict, its job and its events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from bridge.admin.event_reports import EventRecord
from bridge.admin.message_summary import MessageSummary
from bridge.admin.request_history import RequestHistory
from bridge.audit import Action
from bridge.drain.domain.verdict import Outcome

_TRIES = (Outcome.FAILED, Outcome.WITHHELD, Outcome.IN_FLIGHT)


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime | None  # None for how things stand now
    stage: Literal["bus", "try", "verdict", "job", "step", "child", "event", "action"]
    what: str  # a message's state on the bus, an outcome, or the status of a job or an event
    detail: str | None
    correlation_id: str
    message_id: str | None = None
    job_id: str | None = None
    sequence_number: int | None = None  # of a message that is still on the bus


def timeline_of(
    requests: list[RequestHistory],
    waiting: list[MessageSummary],
    dead_letters: list[MessageSummary],
    events: list[EventRecord],
    actions: list[Action],
) -> list[TimelineEntry]:
    """The earliest entry comes first, and those without a time come last."""
    sent = [(s.sent_at, r.correlation_id, s.message_id) for r in requests for s in r.steps]
    sent += [
        (m.enqueued_at, m.correlation_id, m.message_id) for m in (*waiting, *dead_letters) if not m.due_at
    ]
    entries = [
        TimelineEntry(at, "bus", "sent", None, correlation, own)
        for at, correlation, own in dict.fromkeys(sent)
    ]
    entries += (entry for request in requests for entry in _entries_of(request))
    entries += map(_event_entry, events)
    entries += map(_action_entry, actions)
    entries += map(_waiting_entry, waiting)
    for each in dead_letters:
        entries.append(
            _bus_entry(each, "dead-lettered", ": ".join(filter(None, [each.reason, each.description])))
        )
    return sorted(entries, key=lambda entry: entry.at.timestamp() if entry.at else float("inf"))


def _entries_of(request: RequestHistory) -> Iterator[TimelineEntry]:
    correlation, job_id = request.correlation_id, request.job_id
    for step in request.steps:
        stage: Literal["try", "verdict"] = "try" if step.outcome in _TRIES else "verdict"
        made = job_id if step.outcome == Outcome.ACCEPTED else None
        yield TimelineEntry(
            step.at, stage, step.outcome, step.reason or None, correlation, step.message_id, made
        )
    for known in request.known_jobs:
        for s in known.steps:
            yield TimelineEntry(
                s.ended_at or s.created_at, "step", s.status, s.title, correlation, job_id=s.child_id
            )
        yield from map(_action_entry, known.actions)
        for child in known.children:
            yield TimelineEntry(None, "child", child.status, child.kind, correlation, job_id=child.job_id)
    if job := request.job:
        yield TimelineEntry(None, "job", job.status, job.detail, correlation, job_id=job_id)
    for each in request.jobs:
        status, detail = (each.job.status, each.job.detail) if each.job else ("accepted", None)
        yield TimelineEntry(
            None, "job", status, ": ".join(filter(None, [each.kind, detail])), correlation, job_id=each.job_id
        )


def _action_entry(action: Action) -> TimelineEntry:
    return TimelineEntry(action.at, "action", action.action, f"by {action.who}", "")


def _event_entry(event: EventRecord) -> TimelineEntry:
    detail = ", ".join(
        filter(None, [event.error_code, "published" if event.published_at else "not published yet"])
    )
    return TimelineEntry(event.queued_at, "event", event.status, detail, event.correlation_id)


def _waiting_entry(message: MessageSummary) -> TimelineEntry:
    if message.due_at:
        return _bus_entry(message, "scheduled", None)
    if message.expired_at:
        return _bus_entry(message, "expired", "it will not be delivered")
    return _bus_entry(message, "waiting", f"{message.delivery_count} failed deliveries")


def _bus_entry(message: MessageSummary, what: str, detail: str | None) -> TimelineEntry:
    ids = (message.correlation_id, message.message_id)
    return TimelineEntry(
        message.due_at or message.expired_at,
        "bus",
        what,
        detail,
        *ids,
        sequence_number=message.sequence_number,
    )
