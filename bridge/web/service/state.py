"""What the tabs share: each route's readers, and the replays and purges."""

import asyncio

from bridge.drain.settings import BridgeSettings, Routes
from bridge.serving.errors import HttpError
from bridge.web.service.dead_letters import DeadLetterReader
from bridge.web.service.operations import DeadLetterOperation, DeadLetterOperations
from bridge.web.service.reading import Pace, Readers
from bridge.web.service.route_status import RouteStatusReader
from bridge.web.service.searches import MessageSearches

_LEDGER_READS_AT_ONCE = 8


class WatchedRoute:
    def __init__(self, settings: BridgeSettings, readers: Readers, ledger_turns: asyncio.Semaphore) -> None:
        self.settings = settings
        self.status = RouteStatusReader(settings, readers, ledger_turns)
        self.dead_letters = DeadLetterReader(settings, readers)
        self.searches = MessageSearches(settings, readers)

    def note_end_of(self, operation: DeadLetterOperation) -> None:
        self.status.bus.expire()
        self.searches.repeat()
        if operation.removal.removed < len(operation.places):  # someone else may have removed the others
            self.dead_letters.read_again()


class PageState:
    def __init__(self, routes: Routes, pace: Pace) -> None:
        self._readers, turns = Readers(pace), asyncio.Semaphore(_LEDGER_READS_AT_ONCE)
        self.routes = {name: WatchedRoute(each, self._readers, turns) for name, each in routes.items()}
        self.operations = DeadLetterOperations(pace.finish)

    def route(self, name: str) -> WatchedRoute:
        if name not in self.routes:
            raise HttpError(404, "no such route")
        return self.routes[name]

    async def aclose(self) -> None:
        await self._readers.aclose()
