"""Receives as many messages as are wanted and fit in memory, and runs a task for each."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import unpacked_size_of
from bridge.drain.bus.receiver import ManagedReceiver

Work = Coroutine[Any, Any, None]


class InFlight:
    """`wanted` says how many more messages to ask for. `take` accepts one, and returns its work, if any."""

    def __init__(
        self, bus: Bus, wanted: Callable[[], int], take: Callable[[Message], Work | None], most_bytes: int
    ) -> None:
        self.receiver = ManagedReceiver(bus, self._credit, self._admit)
        self.tasks: set[asyncio.Task[None]] = set()  # one that fails stays here
        self._wanted, self._take, self._free_bytes, self._usual_size = wanted, take, most_bytes, 0.0

    async def run(self, spawn: Callable[[Work], asyncio.Task[None]], *, dead_letters: bool = False) -> None:
        self._spawn = spawn
        await self.receiver.run(dead_letters=dead_letters)

    def _credit(self) -> int:
        return max(0, min(self._wanted(), 1 + int(self._free_bytes // (self._usual_size + 1))))

    def _admit(self, message: Message) -> bool:
        if not self._credit():  # credit that has just been withdrawn can still bring a message
            return False
        size = unpacked_size_of(message)
        self._usual_size = max(size, self._usual_size * 0.9)
        if work := self._take(message):
            self._free_bytes -= size
            self.tasks.add(task := self._spawn(work))
            task.add_done_callback(partial(self._ended, size))
        return True

    def _ended(self, size: int, task: asyncio.Task[None]) -> None:
        self._free_bytes += size
        if task.cancelled() or not task.exception():
            self.tasks.remove(task)
        self.receiver.wake()
