"""The loops that do the due work on time, clean up, and record which workers are alive."""

import asyncio
import math
import time
from collections.abc import Awaitable

from bridge.db.database import DatabaseUnavailable
from bridge.queue.background.clock_watch import ClockReading, ClockWatch
from bridge.queue.background.due_work import DueWork
from bridge.queue.background.workers_seen import WorkersSeen
from bridge.queue.faults import TIMER_FAILED, Faults
from bridge.queue.storage.store import Store

_LOOK_EVERY = 0.5  # to find what other services have scheduled
_SHORTEST_SLEEP = 0.005
_NOTE_WORKERS_EVERY = 5
_SWEEP_EVERY = 60


class Timer:
    def __init__(self, store: Store, clock_watch: ClockWatch, due: DueWork, faults: Faults) -> None:
        self._store, self.clock_watch, self.due, self._faults = store, clock_watch, due, faults
        self.workers_seen = WorkersSeen(store)

    async def keep_ticking(self) -> None:
        while True:
            sleep = await self._survive(TIMER_FAILED, self.tick())
            if sleep is None:
                self.clock_watch.checked_at = -math.inf  # a failed tick counts as downtime
                sleep = _LOOK_EVERY
            await self._store.alarm.sleep(min(sleep, _LOOK_EVERY), at_least=_SHORTEST_SLEEP)

    async def tick(self) -> float:
        """Checks the clock, then does some due work. Returns the seconds until more is due."""
        before = self.clock_watch.monotonic()
        now, waits = await self._store.read(self.due.look)
        if await self.clock_watch.check(ClockReading(now, before, self.clock_watch.monotonic())):
            return await self.due.run(now, waits)
        return _LOOK_EVERY

    async def keep_cleaning_up(self) -> None:
        sweep_every, swept_at = min(_SWEEP_EVERY, self.due.kept_seconds), time.monotonic()
        while True:
            await asyncio.sleep(max(1, min(_NOTE_WORKERS_EVERY, sweep_every)))
            await self.note_workers()
            if time.monotonic() - swept_at >= sweep_every:
                await self._survive("cleanup_failed", self.due.sweep(self.clock_watch.trusted_now))
                swept_at = time.monotonic()

    async def note_workers(self) -> None:
        await self._survive("cleanup_failed", self.workers_seen.write())

    async def _survive(self, event: str, step: Awaitable[float | None]) -> float | None:
        """Returns None if the step fails. The loop goes on, and tries it again on its next turn."""
        try:
            return await step
        except Exception as error:
            if not isinstance(error, DatabaseUnavailable):
                self._faults.record(event, error)
            return None
