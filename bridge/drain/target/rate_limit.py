"""Keeps `BRIDGE_TARGET_RATE_LIMIT`: there are that many turns, and a POST keeps one for a second.

The second starts when the POST has surely arrived, so that a slow connection cannot bunch POSTs up at the
target. That is when it is answered, or a moment after it was written if the answer takes longer.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable

PERIOD = 1
_TRAVEL_SECONDS = 0.1
_NO_TURN = contextlib.nullcontext()


class Turn:
    def __init__(self, give_back: Callable[[], None]) -> None:
        self._give_back, self._loop = give_back, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def use(self) -> None:
        """Call it when the POST is written."""
        self._timer = self._timer or self._loop.call_later(_TRAVEL_SECONDS + PERIOD, self._give_back)

    def end(self) -> None:
        if self._timer is None:
            self._give_back()
        elif self._timer.when() > self._loop.time() + PERIOD:
            self._timer.cancel()
            self._loop.call_later(PERIOD, self._give_back)


class PostRateLimit:
    def __init__(self, per_second: int | None) -> None:
        self.is_set = per_second is not None
        self.free = per_second or 0  # turns that nobody has
        self.spent_at = -math.inf  # when the last free turn was taken, by the event loop's clock
        self.listeners: set[Callable[[], object]] = set()  # called when a turn becomes free
        self._turns = asyncio.Semaphore(self.free)

    def turn(self, *, needed: bool = True) -> contextlib.AbstractAsyncContextManager[Turn | None]:
        """Waits for a turn, in order of arrival. Without a limit it gives None at once."""
        return self._turn() if self.is_set and needed else _NO_TURN

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[Turn]:
        await self._turns.acquire()
        self.free -= 1
        if not self.free:
            self.spent_at = asyncio.get_running_loop().time()
        turn = Turn(self._give_back)
        try:
            yield turn
        finally:
            turn.end()

    def _give_back(self) -> None:
        self.free += 1
        self._turns.release()
        for listener in self.listeners:
            listener()
