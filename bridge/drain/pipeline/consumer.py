"""Step 1: receives the messages that can be started on now, and takes each through the later steps."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.client import Bus
from bridge.drain.bus.in_flight import InFlight, Work
from bridge.drain.bus.message import deliveries_of, number_of, resting_size_of
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Budget
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.prober import Prober
from bridge.drain.pipeline.settler import Settler
from bridge.drain.pipeline.submitter import Submitter

MOST_BYTES = 160 * 1024 * 1024


class Consumer:
    def __init__(
        self,
        bus: Bus,
        intake: Intake,
        budget: Budget,
        submitter: Submitter,
        settler: Settler,
        prober: Prober,
        notifier: Notifier,
    ) -> None:
        self._intake, self._budget, self._submitter = intake, budget, submitter
        self._settler, self._prober = settler, prober
        self._in_flight = InFlight(bus, self._wanted, self._take, MOST_BYTES, resting_size_of)
        self._receiver, self.tasks = self._in_flight.receiver, self._in_flight.tasks
        notifier.listeners.append(self._receiver.wake)
        self.busy = 0  # how many messages have no verdict yet
        self._in_window = 0  # of those, the ones that are being POSTed or are about to be

    @property
    def backlog(self) -> bool:
        return self._receiver.backlog

    @property
    def empty(self) -> bool:
        return self._receiver.empty

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._prober.probe_entity(self._receiver))
            group.create_task(self._settler.run(lambda: self._in_flight.credit() > 0))
            await self._in_flight.run(group.create_task)

    def _wanted(self) -> int:
        room = min(self._intake.window.size - self._in_window, self._settler.holds.most - len(self.tasks))
        room = min(room, self._submitter.room_before_posts(self._in_window))
        return min(self._budget.left, room) if self._intake.receiving else 0

    def _take(self, message: Message) -> Work:
        self._in_window += 1
        self.busy += 1
        self._settler.holds.slots.arrived(number_of(message), redelivered=deliveries_of(message) > 0)
        self._budget.spend()
        return self._handle(message)

    async def _handle(self, message: Message) -> None:
        verdict = await self._submitter.decide_received(message, self._outside_window)
        self.busy -= 1
        self._leave_window()
        await self._settler.settle(message, verdict, self._receiver, partial(self._holding, message))

    @contextlib.contextmanager
    def _holding(self, message: Message) -> Iterator[None]:
        self._in_flight.memory.free(message)
        self._receiver.wake()
        yield

    @contextlib.contextmanager
    def _outside_window(self) -> Iterator[None]:
        self._leave_window()
        try:
            yield
        finally:
            self._in_window += 1

    def _leave_window(self) -> None:
        self._in_window -= 1
        self._receiver.wake()
