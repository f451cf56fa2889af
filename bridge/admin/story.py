"""Puts all that is known under an id into one tree: each message, its tries, its jobs and their effects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from bridge.admin.diagnosis import Cause
from bridge.admin.event_reports import EventRecord
from bridge.admin.findings import OnARoute
from bridge.admin.message_summary import MessageSummary
from bridge.admin.request_history import RequestHistory
from bridge.admin.target_queries import TargetJobStatus
from bridge.audit import Action
from bridge.drain.domain.request import SIGNAL_KIND
from bridge.drain.domain.verdict import Outcome
from bridge.jobs.status import ENDED, Status
from bridge.jobs.steps import Step
from bridge.jobs.stories import Story

TRIES = (Outcome.FAILED, Outcome.WITHHELD, Outcome.IN_FLIGHT)
_SENDING = {
    Status.SUCCEEDED: "sent",
    Status.RUNNING: "sending",
    Status.READY: "waiting",
    Status.BLOCKED: "waiting",
}


@dataclass
class Entry:
    at: datetime | None  # None for how things stand now
    stage: Literal["bus", "try", "verdict", "job", "step", "signal", "published", "event", "action", "note"]
    what: str  # a message's state on the bus, an outcome, an action, or the status of anything else
    name: str | None = None  # a message's type, a job's kind, or the name of a step or a signal
    detail: str | None = None
    why: str | None = None  # it waits, in words that hold none of the users' data
    correlation_id: str = ""
    message_id: str | None = None
    job_id: str | None = None
    sequence_number: int | None = None  # of a message that is still on the bus
    below: list["Entry"] = field(default_factory=list)


def story_of(found: OnARoute) -> list[Entry]:
    """One entry for each message, oldest first. What belongs to no known message follows them."""
    messages, others = _Messages(), list[Entry]()
    owners = {request.id: _add_request(messages, request) for request in found.requests}
    dead = {each.sequence_number for each in found.dead_letters}
    for each in (*found.waiting, *found.dead_letters):
        message = messages.entry(each.message_id, each.enqueued_at, each.correlation_id, each.type)
        if each.sequence_number not in dead or each in found.dead_letters:
            message.below.append(_on_the_bus(each, message, found.causes, dead=each.sequence_number in dead))
    for event in found.events:
        named = messages.with_id(event.message_id)
        owner = next(iter(named), None) or owners.get(event.request_id)
        (owner.below if owner else others).append(_event(event))
    for action in found.actions:
        for message in messages.with_id(action.name):
            message.below.append(_action(action))
    placed = {action.id for action in found.actions if messages.with_id(action.name)}
    others += map(_action, {each.id: each for each in found.actions if each.id not in placed}.values())
    for message in messages.values():
        message.below = _in_order(message.below)
    return _in_order(messages.values()) + _in_order(others)


def timeline_of(story: list[Entry]) -> list[Entry]:
    """The same entries as one list. The earliest comes first, and those without a time come last."""

    def flat(entries: list[Entry], above: Entry | None) -> Iterator[Entry]:
        for entry in entries:
            own = replace(
                entry, below=[], correlation_id=above.correlation_id if above else entry.correlation_id
            )
            if above and entry.stage in ("bus", "try", "verdict"):
                own.message_id = above.message_id
                if own.at and above.at:
                    own.at = max(own.at, above.at)  # the bus's clock may be ahead
            yield own
            yield from flat(entry.below, own)

    return _in_order(flat(story, None))


def job_entry(job: Story) -> Entry:
    """A child stands where it was submitted among the steps, and takes the place of the wait for it."""
    # The wait of a job that has ended is kept only for a retry.
    steps = [
        s for s in job.steps if (job.status not in ENDED if s.status == "waiting" else s.type != "child")
    ]
    timed = [(step.created_at, _step(step)) for step in steps]
    timed += [(child.created_at, job_entry(child)) for child in job.children]
    timed += [(action.at, _action(action)) for action in job.actions]
    below = [entry for _, entry in sorted(timed, key=lambda each: each[0])]
    if job.cut:
        below.append(Entry(None, "note", "cut", why="It has more steps or children than can be shown."))
    failure = ": ".join(filter(None, [job.error_type, job.error]))
    detail = failure or (job.reason if job.status in ENDED and job.reason != job.status else None)
    entry = Entry(
        None,
        "job",
        job.status,
        job.kind,
        detail,
        " ".join(job.holdups) or None,
        job_id=job.job_id,
        below=below,
    )
    if job.destination is None:
        return entry
    name = f"{job.message_type or 'a message'} to {job.destination}"
    return replace(entry, stage="published", what=_SENDING.get(job.status, job.status), name=name)


class _Messages(dict[tuple[str | None, datetime], Entry]):
    def entry(self, message_id: str | None, sent_at: datetime, correlation: str, type_: str | None) -> Entry:
        new = Entry(sent_at, "bus", "sent", correlation_id=correlation, message_id=message_id)
        entry = self.setdefault((message_id, sent_at), new)
        entry.name = entry.name or type_
        return entry

    def with_id(self, message_id: str | None) -> list[Entry]:
        return [each for each in self.values() if message_id and each.message_id == message_id]


def _add_request(messages: _Messages, request: RequestHistory) -> Entry:
    """Returns the message that has the request's jobs, which is the one that was accepted."""
    accepted = None
    for step in request.steps:
        message = messages.entry(step.message_id, step.sent_at, request.correlation_id, step.type)
        made = request.job_id if step.outcome == Outcome.ACCEPTED else None
        stage: Literal["try", "verdict"] = "try" if step.outcome in TRIES else "verdict"
        message.below.append(Entry(step.at, stage, step.outcome, detail=step.reason or None, job_id=made))
        accepted = message if step.outcome == Outcome.ACCEPTED else accepted
    owner = accepted or message
    if accepted and not request.jobs and (request.job_id or request.kind):
        owner.below.append(_job(request.kind, request.job_id, request.job))
    owner.below += (_job(each.kind, each.job_id, each.job) for each in request.jobs)
    return owner


def _job(kind: str | None, job_id: str | None, job: TargetJobStatus | None) -> Entry:
    if job and job.story:
        return job_entry(job.story)
    if kind and kind.startswith(SIGNAL_KIND) and not job_id:
        return Entry(None, "signal", "sent", kind.removeprefix(SIGNAL_KIND))
    if job:
        return Entry(None, "job", job.status, kind, job.detail, job_id=job_id)
    return Entry(None, "job", "unknown", kind, why="The target was not asked about it.", job_id=job_id)


def _step(step: Step) -> Entry:
    at = None if step.status == "waiting" else step.ended_at or step.created_at
    if step.type == "signal":
        return Entry(at, "signal", "received" if step.status == "succeeded" else step.status, step.name)
    return Entry(at, "step", step.status, step.name if step.type == "step" else step.title)


def _action(action: Action) -> Entry:
    return Entry(action.at, "action", action.action, detail=f"by {action.who}")


def _event(event: EventRecord) -> Entry:
    detail = ", ".join(
        filter(None, [event.error_code, "published" if event.published_at else "not published yet"])
    )
    return Entry(event.queued_at, "event", event.status, detail=detail, correlation_id=event.correlation_id)


def _on_the_bus(summary: MessageSummary, message: Entry, causes: list[Cause] | None, *, dead: bool) -> Entry:
    entry = Entry(None, "bus", "waiting", sequence_number=summary.sequence_number)
    if dead:
        return replace(
            entry, what="dead-lettered", detail=": ".join(filter(None, [summary.reason, summary.description]))
        )
    if summary.due_at:
        return replace(entry, at=summary.due_at, what="scheduled", why="It is delivered at that time.")
    if summary.expired_at:
        return replace(entry, at=summary.expired_at, what="expired", why="It will not be delivered.")
    return replace(entry, why=_why_it_waits(message.below, causes))


def _why_it_waits(tries: list[Entry], causes: list[Cause] | None) -> str | None:
    failures = [each.detail for each in tries if each.stage == "try" and each.what == Outcome.FAILED]
    told = (
        [f"{len(failures)} {'try has' if len(failures) == 1 else 'tries have'} failed."] if failures else []
    )
    own = [
        str(each)
        for each in causes or ()
        if not each.slows or each.messages is None or each.detail in failures[-1:]
    ]
    if any(each.what == Outcome.IN_FLIGHT for each in tries):
        told.append("Its POST is under way.")
    elif not own and causes is not None:
        own = [
            "It is tried again after a back-off."
            if failures
            else "Nothing holds it up but the messages ahead of it."
        ]
    return " ".join(told + own) or None


def _in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.at.timestamp() if entry.at else float("inf"))
