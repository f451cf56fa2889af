"""What a search for an id has found on one route, and in the queue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bridge.admin.diagnosis import Cause
from bridge.admin.event_reports import EventRecord
from bridge.admin.message_summary import MessageSummary
from bridge.admin.request_history import RequestHistory
from bridge.audit import Action
from bridge.jobs.stories import Story


class ActionOnMessage(Action):
    name: str  # the message id or the correlation id by which it was found


@dataclass
class Coverage:
    """Where a search has looked, and where it has not."""

    searched: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, other: "Coverage") -> None:
        self.searched = [*self.searched, *other.searched]
        self.notes, self.errors = [*self.notes, *other.notes], [*self.errors, *other.errors]


@dataclass
class OnTheBus(Coverage):
    messages: list[MessageSummary] = field(default_factory=list)


@dataclass
class InTheQueue(Coverage):
    stories: list[Story] = field(default_factory=list)


@dataclass
class OnARoute(Coverage):
    id: str = ""
    requests: list[RequestHistory] = field(default_factory=list)
    events: list[EventRecord] = field(default_factory=list)
    actions: list[ActionOnMessage] = field(default_factory=list)
    causes: list[Cause] | None = None  # that hold the route up, if the ledger could be read
    waiting: list[MessageSummary] = field(default_factory=list)
    dead_letters: list[MessageSummary] = field(default_factory=list)

    @property
    def job_ids(self) -> set[str | None]:
        parts = (part for request in self.requests for part in request.jobs)
        return {request.job_id for request in self.requests} | {part.job_id for part in parts}


def every_job(stories: Sequence[Story]) -> Iterator[Story]:
    for story in stories:
        yield story
        yield from every_job(story.children)
