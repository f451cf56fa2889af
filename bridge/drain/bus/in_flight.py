"""Receives as many messages as are wanted and fit in memory, and runs a task for each."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import unpacked_size_of
from bridge.drain.bus.receiver import ManagedReceiver
from bridge.drain.domain.limits import BodyMemory

Work = Coroutine[Any, Any, None]


class InFlight:
    """`wanted` says how many more messages to ask for. `take` accepts one, and returns its work, if any."""

    def __init__(
        self,
        bus: Bus,
        wanted: Callable[[], int],
        take: Callable[[Message], Work | None],
        most_bytes: int,
        weigh: Callable[[Message], int] = unpacked_size_of,
    ) -> None:
        self.receiver = ManagedReceiver(bus, self.credit, self._admit)
        self.tasks: set[asyncio.Task[None]] = set()  # one that fails stays here
        self._wanted, self._take, self.memory = wanted, take, BodyMemory(most_bytes)
        self._weigh = weigh

    async def run(self, spawn: Callable[[Work], asyncio.Task[None]], *, dead_letters: bool = False) -> None:
        self._spawn = spawn
        await self.receiver.run(dead_letters=dead_letters)

    def credit(self) -> int:
        return max(0, min(self._wanted(), self.memory.room))

    def _admit(self, message: Message) -> bool:
        if not self.credit():  # credit that has just been withdrawn can still bring a message
            return False
        self.memory.take(message, self._weigh(message))
        if work := self._take(message):
            self.tasks.add(task := self._spawn(work))
            task.add_done_callback(partial(self._ended, message))
        else:
            self.memory.free(message)
        return True

    def _ended(self, message: Message, task: asyncio.Task[None]) -> None:
        self.memory.free(message)
        if task.cancelled() or not task.exception():
            self.tasks.remove(task)
        self.receiver.wake()
