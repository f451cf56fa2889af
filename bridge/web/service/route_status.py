"""A route's status. The bus and the ledger are read apart, so that either can be down or slow."""

import asyncio
from dataclasses import asdict

from bridge.admin.bridge_state import change_pause, retry_now
from bridge.admin.diagnosis import with_backlog
from bridge.admin.status import BridgeStatus, add_bus_status, add_ledger_status
from bridge.drain.bus.message_counts import MessageCounter
from bridge.drain.settings import BridgeSettings
from bridge.web.service.reading import Readers, Reading, View
from bridge.web.service.removals import RemovalWatch


class RouteStatusReader:
    def __init__(self, settings: BridgeSettings, readers: Readers, ledger_turns: asyncio.Semaphore) -> None:
        self._settings, self._ledger_turns = settings, ledger_turns
        self._removals = RemovalWatch(settings, readers.pace)
        self._counter = MessageCounter(rereading=self._removals.rereading)
        self.bus = Reading(readers, self._read_bus, lambda: readers.pace.bus)
        self._ledger = Reading(readers, self._read_ledger, lambda: readers.pace.ledger)

    async def view(self) -> View:
        await asyncio.gather(self.bus.refresh(), self._ledger.refresh())
        bus, ledger = self.bus.value or BridgeStatus(""), self._ledger.value
        causes = with_backlog(ledger.causes if ledger else (), bus.backlog, bus.backlog_exact)
        return {"bus": _part(self.bus), "ledger": _part(self._ledger), "causes": causes}

    async def set_paused(self, paused: bool, who: str) -> View:
        change = await change_pause(self._settings, who, paused=paused)
        self._ledger.expire()
        return asdict(change)

    async def end_waits(self, who: str) -> None:
        await retry_now(self._settings, who)
        self._ledger.expire()

    async def _read_bus(self) -> BridgeStatus:
        await self._removals.check()
        return await add_bus_status(BridgeStatus(self._settings.scope), self._settings, self._counter)

    async def _read_ledger(self) -> BridgeStatus:
        async with self._ledger_turns:
            return await add_ledger_status(BridgeStatus(self._settings.scope), self._settings)


def _part(reading: Reading[BridgeStatus]) -> View:
    status = reading.value
    error = reading.error or next(iter(status.errors if status else ()), None)
    return reading.freshness() | {"status": status, "error": error}
