"""The background tasks for events. They run even while the gate is shut or the bridge is paused."""

import asyncio
import contextlib

from bridge.drain.bus.client import Bus, cancel_all
from bridge.drain.bus.message import RequestReader
from bridge.drain.domain.limits import Window
from bridge.drain.events.dead_letters import DeadLetterScanner
from bridge.drain.events.lookup import JobLookup
from bridge.drain.events.poller import Poller
from bridge.drain.events.publisher import Publisher
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.events.timings import EventTimings
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.interface import Target


class EventTasks:
    def __init__(
        self,
        settings: BridgeSettings,
        bus: Bus,
        target: Target,
        reader: RequestReader,
        recorder: EventRecorder,
        window: Window,
        timings: EventTimings,
    ) -> None:
        self._timings = timings
        self._publisher = Publisher(bus, str(settings.response_entity), recorder, window, timings)
        self._poller = Poller(settings, JobLookup(target, settings, timings), recorder, timings)
        self._scanner = DeadLetterScanner(bus, reader, recorder, settings.retention_days, timings)
        self.lag_seconds = self._publisher.lag_seconds

    async def run(self) -> None:
        tasks = {asyncio.create_task(each.run()) for each in (self._publisher, self._poller, self._scanner)}
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            await ended.pop()
        finally:
            await cancel_all(tasks)

    async def finish(self, seconds: float) -> None:
        """Publishes what it can before a shutdown. The rest stays in the outbox for the next run."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, self._timings.shutdown)):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._timings.catch_up):
                        await self._poller.caught_up.wait()
                        await self._scanner.caught_up.wait()
                await self._publisher.flush()
