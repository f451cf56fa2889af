"""Searches for a message on one route. The bus is searched again only when the ledger has news of it."""

import asyncio
import math
from dataclasses import asdict
from functools import partial

from bridge.admin.timeline import TimelineEntry
from bridge.admin.trace import Trace, trace, trace_in_ledger
from bridge.drain.bus.client import cancel_all
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError
from bridge.web.service.reading import Readers, Reading, View

_MOST_SEARCHES = 50


class MessageSearches:
    """It keeps the searches that open tabs show."""

    def __init__(self, settings: BridgeSettings, readers: Readers) -> None:
        self._settings, self._readers = settings, readers
        self._searches: dict[str, _Search] = {}

    def repeat(self, wanted: str | None = None) -> None:
        """Has that search, or every one, made again when it is next shown."""
        for text, search in self._searches.items():
            if wanted in (None, text):
                search.repeat()

    async def view(self, wanted: str) -> View:
        watched = [item for item in self._searches.items() if item[1].is_watched]
        self._searches = dict(watched[-_MOST_SEARCHES:])
        if wanted not in self._searches:
            self._searches[wanted] = _Search(self._settings, self._readers, wanted)
        return await self._searches[wanted].view()


class _Search:
    def __init__(self, settings: BridgeSettings, readers: Readers, text: str) -> None:
        self._shown_at = 0.0
        self._settings, self._pace, self._text = settings, readers.pace, text
        self._ledger = Reading(readers, partial(trace_in_ledger, settings, text), readers.pace.ledger)
        self._whole = Reading(readers, self._search)
        self._news: Trace | None = None  # what the ledger knew at the latest whole search

    @property
    def is_watched(self) -> bool:
        return self._pace.clock() < self._shown_at + self._pace.watched

    def repeat(self) -> None:
        self._whole.expire()

    async def view(self) -> View:
        self._shown_at = self._pace.clock()
        await self._ledger.refresh()
        if self._ledger.value != self._news:
            self._news = self._ledger.value
            self._whole.expire()
        await self._whole.refresh()
        found = (not self._whole.under_way and self._whole.value) or self._ledger.value or Trace(self._text)
        return self._whole.freshness() | {
            "timeline": list(map(_entry, found.timeline)),
            "notes": found.notes,
            "errors": [*found.errors, *filter(None, [self._whole.error or self._ledger.error])],
        }

    async def _search(self) -> Trace:
        searching = asyncio.create_task(trace(self._settings, self._text))
        try:
            while not (await asyncio.wait([searching], timeout=self._pace.watched))[0]:
                if not self.is_watched:
                    raise BridgeError("the search was ended, since no tab showed it")
        finally:
            if not searching.done():
                await cancel_all([searching])
        found = searching.result()
        self._whole.lasts = self._pace.bus if found.errors else math.inf
        return found


def _entry(entry: TimelineEntry) -> View:
    return asdict(entry) | {"sequence_number": entry.sequence_number and str(entry.sequence_number)}
