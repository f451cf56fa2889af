"""Replays and purges. They run in the background, so they outlast the tab that began them."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import structlog

from bridge.admin.dead_letters.backup import default_backup
from bridge.admin.dead_letters.purge import purge
from bridge.admin.dead_letters.replay import Replayed, audited_replay
from bridge.admin.dead_letters.sweep import Removal
from bridge.admin.message_summary import MessageSummary
from bridge.drain.settings import BridgeSettings
from bridge.serving.errors import HttpError
from bridge.web.service.reading import View, explain_failure

Verb = Literal["replay", "purge"]

_MOST_PLANNED = 20  # dialogs that can be open at once
_MOST_ENDED = 20

log = structlog.get_logger()


@dataclass
class DeadLetterOperation:
    """It is planned for a dialog, and then acts on exactly the dead letters that the dialog counted."""

    verb: Verb
    route: str
    settings: BridgeSettings
    subject: str  # what the dead letters have in common
    letters: list[MessageSummary]
    on_removed: Callable[[int], object]
    on_ended: Callable[["DeadLetterOperation"], object]
    body: bytes | None = field(default=None, repr=False)  # replaces that of the one dead letter
    filters: str = ""  # for the audit trail
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    steps: int = 0  # a purge takes two for each dead letter: one to save it, and one to remove it
    started_at: float | None = None
    ended_at: float | None = None
    backup: Path | None = None  # where a purge or an edit saves the originals
    saved: Path | None = None  # that file, once it has ended and kept one
    replayed: Replayed = field(default_factory=lambda: Replayed(0))
    error: str | None = None
    holdup: str | None = None  # why it stands still

    def __post_init__(self) -> None:
        self.removal = Removal(
            self._advance, on_removed=self.on_removed, on_holdup=self._note_holdup, filters=self.filters
        )

    async def run(self, who: str, as_new: bool) -> None:
        self.removal.who, self.backup = who, default_backup()
        names = {"verb": self.verb, "entity": self.settings.scope, "selected": len(self.letters)}
        log.info("dead_letter_operation_started", **names)
        try:
            if self.verb == "purge":
                self.saved = await purge(self.settings, self.letters, self.backup, self.removal)
            else:
                self.replayed = await audited_replay(
                    self.settings, self.letters, self.backup, self.removal, as_new=as_new, body=self.body
                )
                self.saved = self.replayed.backup
        except Exception as error:
            self.error = explain_failure(error)
        finally:
            self.ended_at = time.time()
            self.on_ended(self)
            ending = {name: self.view()[name] for name in ("removed", "backup")}
            log.info("dead_letter_operation_ended", **names, **ending)

    def view(self) -> View:
        shown = ("id", "verb", "route", "subject", "steps", "started_at", "ended_at", "error", "holdup")
        removal, replayed, first = self.removal, self.replayed, self.letters[0]
        return {name: getattr(self, name) for name in shown} | {
            "count": len(self.letters),
            "removed": removal.removed,
            "only": str(first.sequence_number) if len(self.letters) == 1 else None,
            "job_id": replayed.job_id,
            "message": first.message_id or first.correlation_id if len(self.letters) == 1 else None,
            "edited": self.body is not None,
            "stopping": removal.stop.is_set() and not removal.failure,
            "stopped": removal.stopped or replayed.stopped,
            "backup": self.saved and self.saved.name,
            "duplicates": replayed.duplicates,
            "ignored": replayed.ignored,
            "kept": [(why, count, replayed.examples[why]) for why, count in replayed.kept.items()],
        }

    def _note_holdup(self, holdup: str | None) -> None:
        self.holdup = holdup

    def _advance(self, steps: int) -> None:
        self.steps += steps


class DeadLetterOperations:
    """One runs on a route at a time, because each locks the dead letters that are ahead of its own."""

    def __init__(self, finish_seconds: float) -> None:
        self._finish_seconds = finish_seconds
        self._planned: dict[str, DeadLetterOperation] = {}
        self._started: dict[str, DeadLetterOperation] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False

    @property
    def running(self) -> list[DeadLetterOperation]:
        return [each for each in self._started.values() if each.ended_at is None]

    def plan(self, operation: DeadLetterOperation) -> None:
        self._require_idle(operation.route)
        self._planned = dict([*self._planned.items(), (operation.id, operation)][-_MOST_PLANNED:])

    def start(self, operation_id: str, who: str, as_new: bool) -> DeadLetterOperation:
        """Starting one that has been started changes nothing."""
        if operation := self._planned.get(operation_id):
            self._require_idle(operation.route)
            for old in [each for each in self._started.values() if each.ended_at][:-_MOST_ENDED]:
                del self._started[old.id]
            self._started[operation_id], operation.started_at = self._planned.pop(operation_id), time.time()
            self._tasks.add(task := asyncio.create_task(operation.run(who, as_new)))
            task.add_done_callback(self._tasks.discard)
        return self.find(operation_id)

    def find(self, operation_id: str) -> DeadLetterOperation:
        if operation_id not in self._started:
            raise HttpError(404, "the service no longer knows these dead letters; choose them again")
        return self._started[operation_id]

    def views(self) -> list[View]:
        """The newest first."""
        return [each.view() for each in reversed(self._started.values())]

    async def aclose(self) -> None:
        """Stops them all. One that waits too long for the target is cancelled, and releases its messages."""
        self._closing = True
        for operation in self.running:
            operation.removal.stop.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._finish_seconds)
        for task in self._tasks:
            task.cancel()  # only once, since a second time would cut the release short
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _require_idle(self, route: str) -> None:
        if self._closing:
            raise HttpError(409, "the service is shutting down; try again once it is back")
        for other in self.running:
            if other.route == route:
                raise HttpError(409, f"a {other.verb} is running on this route; wait for it, or stop it")
