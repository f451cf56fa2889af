"""Takes chosen dead letters out of their queue, and leaves the others as they were.

Service Bus hands out messages in order only, and one that is handed back comes first again. So those in the
way stay locked until the last chosen one has arrived, and are then released, which counts no delivery.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.message_summary import Advance
from bridge.drain.body import size_of
from bridge.drain.bus.client import Bus
from bridge.drain.bus.link import QUIET_SECONDS, Link
from bridge.drain.bus.settlement import Action, Settlement
from bridge.drain.bus.wire import keep_only_lock
from bridge.drain.cancelling import cancel_all
from bridge.drain.request import number_of

_WINDOW_MESSAGES = 200
_WINDOW_BYTES = 64 * 1024 * 1024
_QUIET_SECONDS = 2
_STUCK_SECONDS = 60
_ROUNDS = 3
_BUS_FAILURES = 10
_HAND_BACK_SECONDS = 60


class Sweep:
    """`decide` is asked once for each chosen message, and says whether to remove it."""

    def __init__(
        self,
        bus: Bus,
        sequence_numbers: Iterable[int],
        advance: Advance,
        decide: Callable[[Message], Awaitable[bool]] | None = None,
    ) -> None:
        self.removed = 0
        self._bus, self._advance, self._decide = bus, advance, decide
        self._link = Link(bus, self._credit, self._admit, dead_letters=True)
        self._wanted = set(sequence_numbers)
        self._decided: set[int] = set()  # to be removed, but the lock was lost
        self._working: dict[int, asyncio.Task[None]] = {}
        self._held: dict[int, Message] = {}  # the latest delivery of each message that is not settled
        self._largest = 0
        self._receiving = self._stopped = False
        self._progress_at = 0.0

    def stop(self) -> None:
        """What has arrived is still decided."""
        self._stopped = True

    async def run(self) -> None:
        """Ends even if some never arrive, as when another has taken them. Raises if the bus stays away."""
        link = asyncio.create_task(self._link.run())
        try:
            for attempt in range(_ROUNDS):
                if self._wanted and not self._stopped:
                    # Two sweeps may each have held what the other wants.
                    await asyncio.sleep(random.uniform(0, _QUIET_SECONDS) if attempt else 0)
                    await self._round(link)
        finally:
            await cancel_all([link])

    async def _round(self, link: asyncio.Task[None]) -> None:
        self._receiving, self._progress_at = True, time.monotonic()
        self._link.wake()
        try:
            while self._working or (self._wanted and not self._stopped and not self._exhausted()):
                await asyncio.sleep(0.02)
                for task in (link, *self._working.values()):
                    if task.done():
                        task.result()
                if self._bus.error and self._bus.failures >= _BUS_FAILURES:
                    raise self._bus.error
        finally:
            await self._hand_back()

    def _exhausted(self) -> bool:
        patience = _QUIET_SECONDS if self._link.quiet_seconds > QUIET_SECONDS else _STUCK_SECONDS
        return time.monotonic() > self._progress_at + patience

    def _credit(self) -> int:
        if self._stopped or not (self._receiving and self._wanted):
            return 0
        window = min(_WINDOW_MESSAGES, 1 + _WINDOW_BYTES // self._largest) if self._largest else 1
        return max(0, window - len(self._working))

    def _admit(self, message: Message) -> bool:
        number = number_of(message)
        if not self._credit():
            return False
        if number in self._held:
            self._link.forget(self._held[number])
        else:
            self._progress_at = time.monotonic()
        self._held[number] = message
        self._largest = max(self._largest, 1 + size_of(message))
        if number in self._wanted:
            self._wanted.remove(number)
            self._working[number] = asyncio.create_task(self._see_through(number, message))
        elif number not in self._working:
            keep_only_lock(message)
        return True

    async def _see_through(self, number: int, message: Message) -> None:
        if number in self._decided or not self._decide or await self._decide(message):
            await self._remove(number)
        else:
            keep_only_lock(self._held[number])
            self._advance(1)
        del self._working[number]
        self._progress_at = time.monotonic()
        self._link.wake()

    async def _remove(self, number: int) -> None:
        while message := self._held.pop(number, None):  # it may come again while an old lock is tried
            if await self._link.settle(message, Settlement(Action.COMPLETE)):
                self.removed += 1
                self._advance(1)
                return
        self._decided.add(number)
        self._wanted.add(number)

    async def _hand_back(self) -> None:
        self._receiving = False
        for task in self._working.values():
            task.cancel()
        await asyncio.gather(*self._working.values(), return_exceptions=True)
        held, self._held = self._held.values(), {}
        if not self._bus.error:
            releases = asyncio.gather(*(self._link.settle(each, Settlement(Action.RELEASE)) for each in held))
            await asyncio.wait([releases], timeout=_HAND_BACK_SECONDS)  # else their locks run out
