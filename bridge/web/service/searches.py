"""Searches for a message on one route. The bus is searched again only when the ledger has news of it."""

import math
from functools import partial

from bridge.admin.trace import Trace, trace, trace_in_ledger
from bridge.drain.settings import BridgeSettings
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
                search.whole.expire()

    async def view(self, wanted: str) -> View:
        watched = [item for item in self._searches.items() if item[1].ledger.is_watched]
        self._searches = dict(watched[-_MOST_SEARCHES:])
        if wanted not in self._searches:
            self._searches[wanted] = _Search(self._settings, self._readers, wanted)
        return await self._searches[wanted].view()


class _Search:
    def __init__(self, settings: BridgeSettings, readers: Readers, text: str) -> None:
        self._pace, self._text = readers.pace, text
        self.ledger = Reading(readers, partial(trace_in_ledger, settings, text), lambda: self._pace.ledger)
        self.whole = Reading(readers, partial(trace, settings, text), self._whole_lasts)
        self._news: Trace | None = None  # what the ledger knew at the latest whole search

    async def view(self) -> View:
        await self.ledger.refresh()
        if self.ledger.value != self._news:
            self._news = self.ledger.value
            self.whole.expire()
        await self.whole.refresh()
        found = (not self.whole.under_way and self.whole.value) or self.ledger.value or Trace(self._text)
        return self.whole.freshness() | {
            "timeline": found.timeline,
            "notes": found.notes,
            "errors": [*found.errors, *filter(None, [self.whole.error or self.ledger.error])],
        }

    def _whole_lasts(self) -> float:
        return self._pace.bus if self.whole.value and self.whole.value.errors else math.inf
