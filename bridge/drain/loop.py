"""The drain loop: receives what it can start on, and sees each message through to its settlement."""

import asyncio
import contextlib
from collections.abc import Iterator

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.back_off import back_off
from bridge.drain.body import size_of
from bridge.drain.bus.link import Link
from bridge.drain.bus.settlement import settlement_for
from bridge.drain.parts import Parts
from bridge.drain.probe import Prober
from bridge.drain.verdict import Outcome

_MOST_HELD = 3000  # counting those that back off, or wait for a twin in flight
_MOST_BYTES = 192 * 1024 * 1024


class DrainLoop:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._link = Link(parts.bus, self._credit, self._admit)
        self._held: set[asyncio.Task[None]] = set()
        self._judging = 0  # messages with no verdict yet
        self._starting = 0  # of those, the ones that use or need a POST slot
        self._bytes = 0
        self._usual_size = 0.0
        parts.pulse.listen(self._link.wake)

    @property
    def backlog(self) -> bool:
        return self._link.backlog

    @property
    def busy(self) -> bool:
        return bool(self._judging)

    @property
    def empty(self) -> bool:
        return self._link.empty

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(Prober(self._link, self._parts).run())
            await self._link.run()

    async def finish(self) -> None:
        """With the gate stopped: returns once every message is settled."""
        if self._held:
            await asyncio.wait(self._held)

    def _credit(self) -> int:
        gate = self._parts.gate
        if not gate.open:
            return 0
        fit = 1 + int((_MOST_BYTES - self._bytes) // (self._usual_size + 1))
        return max(
            0, min(self._parts.budget.left, gate.window - self._starting, _MOST_HELD - len(self._held), fit)
        )

    def _admit(self, message: Message) -> bool:
        """Credit that has just been withdrawn can still bring a message."""
        if not self._credit():
            return False
        size = size_of(message)
        self._usual_size = max(size, self._usual_size * 0.9)
        self._bytes += size
        self._starting += 1
        self._parts.received()
        self._judging += 1
        self._held.add(self._tasks.create_task(self._see_through(message, size)))
        return True

    async def _see_through(self, message: Message, size: int) -> None:
        parts, count = self._parts, message.delivery_count or 0
        verdict = await parts.submitter.judge(message, self._without_a_slot)
        self._judging -= 1
        self._free_slot()
        if verdict.outcome is Outcome.FAILED:
            await back_off(parts.gate, parts.pulse, verdict, count)
        settlement = settlement_for(verdict, count)
        if await self._link.settle(message, settlement):
            parts.settled[settlement.action] += 1
        self._bytes -= size
        self._held.discard(asyncio.current_task())
        self._link.wake()

    @contextlib.contextmanager
    def _without_a_slot(self) -> Iterator[None]:
        self._free_slot()
        try:
            yield
        finally:
            self._starting += 1

    def _free_slot(self) -> None:
        self._starting -= 1
        self._link.wake()
