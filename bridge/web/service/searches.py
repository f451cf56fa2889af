"""Searches for an id on every route and in the queue. The bus is searched again at each new verdict."""

import asyncio
import math
from collections.abc import Mapping
from datetime import datetime

from bridge.admin import trace
from bridge.admin.findings import InTheQueue, OnARoute, OnTheBus
from bridge.admin.story import TRIES
from bridge.jobs.client.connection import QueueConnection
from bridge.web.service.reading import Readers, Reading, View
from bridge.web.service.watched_route import WatchedRoute

_MOST_SEARCHES = 50


class Searches:
    """It keeps the searches that open tabs show."""

    def __init__(self, readers: Readers, queue: QueueConnection | None) -> None:
        self._readers, self._queue = readers, queue
        self._searches: dict[tuple[str, str], _Search] = {}

    def forget(self) -> None:
        self._searches = {}

    async def view(self, routes: Mapping[str, WatchedRoute], text: str, asked: str) -> View:
        """A tab gives a new `asked` each time that its user asks, and so gets a new search."""
        watched = [item for item in self._searches.items() if item[1].records.is_watched]
        self._searches = dict(watched[-_MOST_SEARCHES:])
        if (text, asked) not in self._searches:
            self._searches[text, asked] = _Search(routes, self._readers, self._queue, text)
        return await self._searches[text, asked].view()


class _Search:
    def __init__(
        self, routes: Mapping[str, WatchedRoute], readers: Readers, queue: QueueConnection | None, text: str
    ) -> None:
        self._queue, self._text = queue, text
        self._routes = {name: _BusSearch(route, readers) for name, route in routes.items()}
        self.records = Reading(readers, self._read_records, lambda: readers.pace.ledger)

    async def view(self) -> View:
        await self.records.refresh()
        if not self.records.value:
            return {"routes": [], "unfinished": not self.records.error, "error": self.records.error}
        queue, records = self.records.value
        others = [each.other_ids for each in self._routes.values()]
        views = await asyncio.gather(*(each.view(records[name]) for name, each in self._routes.items()))
        if others != [each.other_ids for each in self._routes.values()]:
            self.records.expire()
        return {
            "routes": [{"name": name, **view} for name, view in zip(self._routes, views, strict=True)],
            "queue": {
                "story": trace.other_jobs(queue, records.values()),
                "searched": queue.searched,
                "notes": queue.notes,
            },
            "unfinished": self.records.is_expired or any(view["unfinished"] for view in views),
            "error": self.records.error,
        }

    async def _read_records(self) -> tuple[InTheQueue, dict[str, OnARoute]]:
        queue = await trace.search_queue(self._queue, self._text)
        found = (each.read_records(self._text, queue) for each in self._routes.values())
        return queue, dict(zip(self._routes, await asyncio.gather(*found), strict=True))


class _BusSearch:
    def __init__(self, route: WatchedRoute, readers: Readers) -> None:
        self.other_ids: set[str] = set()  # which the bus has led to, and the ledger may know
        self._route, self._settings, self._pace = route, route.settings, readers.pace
        self._ids: set[str] = set()
        self._verdicts: dict[str, str] | None = None
        self._decided: set[tuple[str | None, datetime]] = set()  # messages, by id and time
        self._waiting = Reading(readers, self._read_waiting, self._lasts)

    async def read_records(self, text: str, queue: InTheQueue) -> OnARoute:
        async with self._route.ledger_turns:
            return await trace.read_records(self._settings, text, queue, self.other_ids)

    async def view(self, records: OnARoute) -> View:
        verdicts = {request.id: request.verdict for request in records.requests}
        steps = (step for request in records.requests for step in request.steps)
        self._decided = {(step.message_id, step.sent_at) for step in steps if step.outcome not in TRIES}
        if verdicts != self._verdicts:
            self._verdicts, self._ids = verdicts, trace.ids_on_the_bus(self._settings, records)
            self._waiting.expire()
            self._route.dead_letters.look_for_new()
        _, dead = await asyncio.gather(self._waiting.refresh(), self._route.dead_letters.search(self._ids))
        waiting = (not self._waiting.under_way and self._waiting.value) or OnTheBus()
        self.other_ids = self.other_ids | trace.unseen_ids(records, [*waiting.messages, *dead.messages])
        found = trace.joined(records, waiting, dead)
        return {
            "entity": self._settings.entity,
            "story": found.story,
            "searched": found.searched,
            "notes": found.notes,
            "errors": [*found.errors, *filter(None, [self._waiting.error])],
            "unfinished": self._waiting.under_way or self._route.dead_letters.is_reading,
        }

    async def _read_waiting(self) -> OnTheBus:
        return await trace.search_bus(self._settings, self._ids, dead=False)

    def _lasts(self) -> float:
        """A message leaves the bus a moment after its verdict, so one that is still there is sought again."""
        found = self._waiting.value or OnTheBus()
        is_leaving = any((each.message_id, each.enqueued_at) in self._decided for each in found.messages)
        return self._pace.bus if found.errors or is_leaving else math.inf
