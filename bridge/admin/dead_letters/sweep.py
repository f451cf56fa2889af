"""Removes chosen dead letters from their queue, and leaves the others as they were.

Service Bus delivers only in order, and a message that is handed back comes first again. So the others stay
locked until the last chosen one has arrived. They are then released, which does not count as a delivery.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.place import Place
from bridge.admin.progress import Advance, no_progress
from bridge.drain.bus.client import Bus, cancel_all
from bridge.drain.bus.in_flight import InFlight, Work
from bridge.drain.bus.message import number_of
from bridge.drain.bus.sdk_internals.locks import keep_only_lock
from bridge.drain.domain.settlement import Action, Settlement
from bridge.errors import BridgeError

_WINDOW_MESSAGES = 200
_WINDOW_BYTES = 64 * 1024 * 1024
_STUCK_SECONDS = 60
_ROUNDS = 3
_BUS_FAILURES = 10
_HAND_BACK_SECONDS = 60


@dataclass
class Removal:
    """How far a replay or a purge has come. Once `stop` is set, only the messages under way are handled."""

    advance: Advance = no_progress
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    on_removed: Callable[[int], object] = no_progress  # called with each one's sequence number
    numbers: set[int] = field(default_factory=set)  # of those that are removed
    failure: str | None = None
    on_holdup: Callable[[str | None], object] = lambda _: None  # called with why a replay stands still
    who: str = ""  # for the audit trail, and for a backup
    filters: str = ""  # by which the dead letters were chosen
    action: str = ""

    @property
    def removed(self) -> int:
        return len(self.numbers)

    @property
    def stopped(self) -> str | None:
        """Why it ends early, if it does."""
        return self.failure or ("it was stopped" if self.stop.is_set() else None)

    def fail(self, why: str) -> None:
        self.failure = self.failure or why
        self.stop.set()


class Sweep:
    """`decide` is asked once for each chosen message, and says whether to remove it."""

    def __init__(
        self,
        bus: Bus,
        places: Iterable[Place],
        removal: Removal,
        decide: Callable[[Message], Awaitable[bool]] | None = None,
    ) -> None:
        self._bus, self._removal, self._decide = bus, removal, decide
        self._in_flight = InFlight(bus, self._room, self._take, _WINDOW_BYTES)
        self._receiver, self._tasks = self._in_flight.receiver, self._in_flight.tasks
        self._places = set(places)
        self._wanted = {each.sequence_number for each in self._places}
        self._decided: set[int] = set()  # to be removed, but the lock was lost
        self._working: set[int] = set()
        self._held: dict[int, Message] = {}  # the latest delivery of each message that is not settled
        self._window = 1  # until the first message shows how large they are
        self._receiving = False
        self._progress_at = 0.0

    @property
    def _wants_more(self) -> bool:
        return bool(self._wanted) and not self._removal.stopped

    async def run(self) -> None:
        """Ends even if a chosen message never arrives. The removal fails if the bus stays unreachable."""
        receiving = asyncio.create_task(self._in_flight.run(asyncio.create_task, dead_letters=True))
        try:
            for attempt in range(_ROUNDS):
                if self._wants_more:
                    # Two sweeps may each have held what the other wants.
                    await asyncio.sleep(
                        random.uniform(0, 2 * self._bus.timings.bus_silence) if attempt else 0
                    )
                    await self._round(receiving)
        except BridgeError as error:
            self._removal.fail(str(error))
        finally:
            await cancel_all([receiving])

    async def _round(self, receiving: asyncio.Task[None]) -> None:
        self._receiving, self._progress_at = True, time.monotonic()
        self._receiver.wake()
        try:
            while self._working or (self._wants_more and not self._exhausted()):
                await asyncio.sleep(0.02)
                for task in (receiving, *self._tasks):
                    if task.done():
                        task.result()
                if self._bus.error and self._bus.failures >= _BUS_FAILURES:
                    raise self._bus.error
        finally:
            await self._hand_back()

    def _exhausted(self) -> bool:
        silence = self._bus.timings.bus_silence
        patience = 2 * silence if self._receiver.quiet_seconds > silence else _STUCK_SECONDS
        return time.monotonic() > self._progress_at + patience

    def _room(self) -> int:
        return self._window - len(self._working) if self._receiving and self._wants_more else 0

    def _take(self, message: Message) -> Work | None:
        number = number_of(message)
        if number in self._held:
            self._receiver.forget(self._held[number])
        else:
            self._progress_at = time.monotonic()
        self._held[number] = message
        self._window = _WINDOW_MESSAGES
        if number in self._wanted:
            self._wanted.remove(number)
            if Place.of(message) in self._places:
                self._working.add(number)
                return self._handle(number, message)
        if number not in self._working:
            keep_only_lock(message)
        return None

    async def _handle(self, number: int, message: Message) -> None:
        if number in self._decided or not self._decide or await self._decide(message):
            await self._remove(number)
        else:
            keep_only_lock(self._held[number])
            self._removal.advance(1)
        self._working.remove(number)
        self._progress_at = time.monotonic()

    async def _remove(self, number: int) -> None:
        while message := self._held.pop(number, None):  # it may come again while an old lock is tried
            if await self._receiver.settle(message, Settlement(Action.COMPLETE)):
                self._removal.numbers.add(number)
                self._removal.on_removed(number)
                self._removal.advance(1)
                return
        self._decided.add(number)
        self._wanted.add(number)

    async def _hand_back(self) -> None:
        self._receiving = False
        await cancel_all(self._tasks)
        held, self._held = self._held.values(), {}
        if not self._bus.error:
            releases = asyncio.gather(
                *(self._receiver.settle(each, Settlement(Action.RELEASE)) for each in held)
            )
            await asyncio.wait([releases], timeout=_HAND_BACK_SECONDS)  # else their locks run out
