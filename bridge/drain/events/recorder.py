"""Writes each event to the outbox, in the transaction that records its verdict or its job's ending."""

import asyncio
import math
from collections.abc import Sequence

import httpx
import structlog
from sqlalchemy import Connection

from bridge.drain.domain.request import Request, pack_fields
from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.events import outbox, watches
from bridge.drain.events.endings import Ending
from bridge.drain.events.event import UNPOSTABLE, Event, event_for, success_after
from bridge.drain.events.watches import NewWatch, Watch
from bridge.drain.ledger.claims import read_rows
from bridge.drain.ledger.parts import read_parts
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.status_path import status_path

log = structlog.get_logger()

_FIX = "have the target give a status_url or Location on its own origin, or set BRIDGE_JOB_MAX_AGE_SECONDS=0"


class EventRecorder:
    """Runs on the ledger's only writer thread, so a task that it wakes can write only after its commit."""

    def __init__(self, settings: BridgeSettings, ledger: Ledger) -> None:
        self.notifier = Notifier()
        self.writes = 0
        self.accepted_at = -math.inf  # of the latest request that the target took
        self.ledger, self._max_age = ledger, settings.job_max_age_seconds
        self._target = httpx.URL(settings.target_url)
        self._loop = asyncio.get_running_loop()
        self._warned = False

    def verdicts(self, connection: Connection, judged: Sequence[tuple[Request, Verdict]]) -> None:
        """Records the events for final verdicts, and starts to watch the jobs that were accepted."""
        now = self.ledger.now()
        judged = [(request, verdict) for request, verdict in judged if not request.ignored]
        resent = [request.id for request, verdict in judged if verdict.outcome is Outcome.DUPLICATE]
        unpostable = [request.id for request, verdict in judged if verdict.outcome in UNPOSTABLE]
        latest = outbox.latest_events(connection, resent) if resent else {}
        rows = read_rows(connection, unpostable) if unpostable else {}
        in_use = {each for each, row in rows.items() if row.may_have_job}
        events = [event_for(r, verdict, now, latest.get(r.id), r.id in in_use) for r, verdict in judged]
        outbox.add(connection, self.ledger, events)
        if self._max_age != 0:
            self._watch(connection, [(e, r, v) for e, (r, v) in zip(events, judged, strict=True)])
        self._announce()

    def endings(self, connection: Connection, polls: list[list[tuple[Watch, Ending]]]) -> list[None]:
        watches.end(connection, self.ledger, [each for ended in polls for each in ended])
        self._announce()
        return [None] * len(polls)

    def _watch(self, connection: Connection, judged: list[tuple[Event, Request, Verdict]]) -> None:
        jobless = [event for event, _, verdict in judged if verdict.outcome is Outcome.IGNORED]
        accepted = [each for each in judged if each[2].outcome is Outcome.ACCEPTED]
        parts = read_parts(connection, [request.id for _, request, _ in accepted if request.parts])
        new: list[NewWatch] = []
        for event, request, verdict in accepted:
            made = [each for each in parts.get(request.id, ()) if not each.is_signal]
            if request.parts and not made:
                jobless.append(event)
                continue
            jobs = [(f"{event.key}/{each.name}", each.job_id, each.status_urls) for each in made]
            fields = pack_fields(request.header_fields)
            own = [
                NewWatch(key, event.id, event.correlation, job_id, self._path_of(job_id, urls), fields)
                for key, job_id, urls in jobs or [(event.key, verdict.job_id, verdict.status_urls)]
            ]
            if self._max_age or all(each.path for each in own):
                new += own
        outbox.add(connection, self.ledger, list(map(success_after, jobless)))
        if new:
            watches.begin(connection, self.ledger, new)
            self.accepted_at = self.ledger.now()

    def _path_of(self, job_id: str | None, status_urls: Sequence[str]) -> str | None:
        path = status_path(self._target, status_urls)
        if path is None and not self._warned:
            self._warned = True
            log.warning("no_status_url", job_id=job_id, fix=_FIX)
        return path

    def _announce(self) -> None:
        self.writes += 1
        self._loop.call_soon_threadsafe(self.notifier.fire)
