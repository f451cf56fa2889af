"""One route's readers, which all tabs share."""

import asyncio
from dataclasses import replace

from bridge.drain.settings import BridgeSettings
from bridge.drain.settings.bus import BusSettings
from bridge.web.service.dead_letters import DeadLetterReader
from bridge.web.service.reading import Readers
from bridge.web.service.route_status import RouteStatusReader


class WatchedRoute:
    def __init__(
        self,
        settings: BridgeSettings,
        readers: Readers,
        ledger_turns: asyncio.Semaphore,
        before: "WatchedRoute | None" = None,
    ) -> None:
        """`ledger_turns` is shared by the routes, since each read opens a connection.

        `before` is the route as it was before its file changed. Its dead letters are not read again in vain.
        """
        self.settings, self.ledger_turns = settings, ledger_turns
        self.status = RouteStatusReader(settings, readers, ledger_turns)
        is_alike = before and _how_it_reads(before.settings) == _how_it_reads(settings)
        self.dead_letters: DeadLetterReader = (
            before.dead_letters if before and is_alike else DeadLetterReader(settings, readers)
        )


def _how_it_reads(settings: BridgeSettings) -> object:
    bus = [getattr(settings, name) for name in BusSettings.model_fields]
    return bus, settings.database_url, replace(settings.mapper, rules=()), settings.mapper.passes_through
