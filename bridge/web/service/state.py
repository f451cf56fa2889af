"""What the tabs share: each route's readers, the searches, and the replays and purges."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bridge.drain.settings import BridgeSettings, Routes
from bridge.errors import BridgeError
from bridge.jobs.client.connection import QueueConnection
from bridge.serving.errors import HttpError
from bridge.web.service.operations import DeadLetterOperation, DeadLetterOperations
from bridge.web.service.reading import Pace, Readers
from bridge.web.service.searches import Searches
from bridge.web.service.watched_route import WatchedRoute

_LEDGER_READS_AT_ONCE = 8


class RoutesSource(NamedTuple):
    load: Callable[[], Routes]
    file: Path | None  # whose changes the page follows

    def read_file(self) -> bytes | None:
        with suppress(OSError):
            return self.file.read_bytes() if self.file else None
        return None


class PageState:
    def __init__(self, source: RoutesSource, queue: QueueConnection | None, pace: Pace) -> None:
        self._readers, self._turns = Readers(pace), asyncio.Semaphore(_LEDGER_READS_AT_ONCE)
        self.operations, self.searches = DeadLetterOperations(pace.finish), Searches(self._readers, queue)
        self.routes: dict[str, WatchedRoute] = {}
        self.routes_error: str | None = None  # why the file as it is now cannot be used
        self._source, self._file = source, source.read_file()
        self._watch(source.load())

    @property
    def any_route(self) -> BridgeSettings:
        """All of them share the ledger."""
        return next(iter(self.routes.values())).settings

    def follow_file(self) -> None:
        if (file := self._source.read_file()) != self._file:
            self._file, self.routes_error = file, None
            try:
                self._watch(self._source.load())
            except BridgeError as error:
                self.routes_error = str(error)

    def route(self, name: str) -> WatchedRoute:
        if name not in self.routes:
            raise HttpError(404, "no such route")
        return self.routes[name]

    def note_end_of(self, operation: DeadLetterOperation) -> None:
        if route := self.routes.get(operation.route):
            route.status.bus.expire()
            if operation.removal.removed < len(operation.letters):  # someone else may have removed the others
                route.dead_letters.read_again()

    async def aclose(self) -> None:
        await self._readers.aclose()
        for route in self.routes.values():
            route.dead_letters.close()

    def _watch(self, routes: Routes) -> None:
        self.routes = {
            name: WatchedRoute(each, self._readers, self._turns, self.routes.get(name))
            for name, each in routes.items()
        }
        self.searches.forget()
