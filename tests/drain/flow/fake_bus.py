"""A broker in memory, and stand-ins for the receiver and the sessions of `bridge/drain/bus`."""

import asyncio
import json
from bisect import insort
from dataclasses import dataclass, field
from itertools import islice

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus._pyamqp.message import Header, Message, Properties
from azure.servicebus.exceptions import OperationTimeoutError

from bridge.drain.domain.settlement import Action


@dataclass(eq=False)
class Sent:
    """A message, and all that became of it."""

    number: int
    tenant: str
    sent_at: float
    session: str | None = None
    correlation: str | None = None
    padding: int = 0
    deliveries: int = 0
    lock: object = None
    posts: list = field(default_factory=list)  # the time and the reply of each
    accepted_at: float | None = None
    dead_reason: str | None = None

    def copy(self):
        """What the SDK would give."""
        body = json.dumps({"tenant": self.tenant, "padding": "x" * self.padding}).encode()
        amqp = Message(
            header=Header(delivery_count=self.deliveries),
            properties=Properties(correlation_id=(self.correlation or str(self.number)).encode()),
            message_annotations={b"x-opt-sequence-number": self.number},
            data=[body],
        )
        return ServiceBusReceivedMessage(amqp, receiver=None)


class Broker:
    """As Service Bus does, it delivers a message that is handed back ahead of all new ones."""

    def __init__(self, chance, *, max_deliveries=10, count_releases=False, bus_delay=0.002):
        self.chance, self.delay = chance, bus_delay  # one way
        self.max_deliveries, self.count_releases = max_deliveries, count_releases
        self.messages, self.ready, self.receivers = {}, [], []
        self.locked_sessions = set()
        self.locked = self.most_locked = self.peeked = self.abandoned = 0
        self.peeks_miss = False  # as on a partitioned entity

    def add(self, message):
        self.messages[message.number] = message
        self._offer(message)

    def deliver(self):
        while self.ready and (asking := [each for each in self.receivers if each.granted > 0]):
            self.chance.choice(asking).transfer(self.lock(self.ready[0]))

    def lock(self, number):
        self.ready.remove(number)
        self.locked += 1
        self.most_locked = max(self.most_locked, self.locked)
        message = self.messages[number]
        message.lock = message.copy()
        return message.lock

    def settle(self, copy, action, reason=""):
        message = self.messages.get(copy.sequence_number)
        if not message or message.lock is not copy:
            return False
        message.lock, self.locked = None, self.locked - 1
        self.abandoned += action is Action.ABANDON
        handed_back = action in (Action.ABANDON, Action.RELEASE)
        message.deliveries += action is Action.ABANDON or (handed_back and self.count_releases)
        if handed_back and message.deliveries < self.max_deliveries:
            self._offer(message)
        else:
            message.dead_reason = "MaxDeliveryCountExceeded" if handed_back else reason or None
            del self.messages[message.number]
        return True

    def expire_locks(self):
        for message in [each for each in self.messages.values() if each.lock]:
            self.settle(message.lock, Action.ABANDON)

    async def peek(self, count, start):
        await asyncio.sleep(2 * self.delay)
        found = [each.copy() for each in islice((m for n, m in self.messages.items() if n >= start), count)]
        self.peeked += len(found)
        return found

    async def peek_again(self, copy):
        await asyncio.sleep(2 * self.delay)
        message = self.messages.get(copy.sequence_number)
        return message.copy() if message and message.lock is copy and not self.peeks_miss else None

    async def settle_remotely(self, copy, how):
        await asyncio.sleep(self.delay)
        settled = self.settle(copy, how.action, how.reason)
        await asyncio.sleep(self.delay)
        return settled

    def _offer(self, message):
        insort(self.ready, message.number)
        self.deliver()


class FakeBus:
    """Stands in for `Bus`."""

    error, failures, total_failures = None, 0, 0

    def __init__(self, broker, timings):
        self.broker, self.timings = broker, timings

    def record_success(self):
        pass

    def explain(self, error):
        raise error


class FakeReceiver:
    """Stands in for `ManagedReceiver`. Credit and messages take time to travel, so they can cross."""

    def __init__(self, bus, credit, admit):
        self._broker, self._credit, self._admit = bus.broker, credit, admit
        self.peek, self.peek_again = bus.broker.peek, bus.broker.peek_again
        self.settle = bus.broker.settle_remotely
        self.last_received = self.granted = 0
        self._transferred = self._arrived = 0
        self._loop, self._woken, self._heard_at = asyncio.get_running_loop(), asyncio.Event(), 0
        self.wake = self._woken.set

    @property
    def backlog(self):
        return bool(self._broker.ready)

    @property
    def empty(self):
        return self._credit() > 0 and not self.backlog and self._loop.time() > self._heard_at + 1

    async def run(self, *, dead_letters=False):
        self._broker.receivers.append(self)
        self._heard_at, limit = self._loop.time(), 0
        try:
            while True:
                self._woken.clear()
                if limit != (limit := self._arrived + self._credit()):
                    self._loop.call_later(self._broker.delay, self._grant, limit)
                await self._woken.wait()
        finally:
            self._broker.receivers.remove(self)

    def transfer(self, message):
        self.granted, self._transferred = self.granted - 1, self._transferred + 1
        # The small difference keeps transfers of one instant in order.
        self._loop.call_later(self._broker.delay + self._transferred * 1e-9, self._arrive, message)

    def _grant(self, limit):
        self.granted = limit - self._transferred
        self._broker.deliver()

    def _arrive(self, message):
        self._arrived, self._heard_at = self._arrived + 1, self._loop.time()
        self.wake()
        if self in self._broker.receivers and self._admit(message):
            self.last_received = max(self.last_received, message.sequence_number)
        else:
            self._loop.call_later(self._broker.delay, self._broker.settle, message, Action.RELEASE)


class FakeAcceptor:
    """Stands in for `SessionAcceptor`. It offers the free session that has the oldest message."""

    def __init__(self, bus):
        self._broker, self._timings = bus.broker, bus.timings

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def accept(self, idle):
        broker = self._broker
        await asyncio.sleep(2 * broker.delay)
        for _ in range(round((self._timings.idle_accept if idle else self._timings.session_accept) / 0.1)):
            waiting = (broker.messages[number].session for number in broker.ready)
            if name := next((each for each in waiting if each not in broker.locked_sessions), None):
                return FakeSession(broker, name)
            await asyncio.sleep(0.1)
        raise OperationTimeoutError()


class FakeSession:
    """Stands in for `Session`."""

    def __init__(self, broker, name):
        self._broker, self.id, self.peek_again, self._received = broker, name, broker.peek_again, None
        broker.locked_sessions.add(name)

    async def receive(self, lingers):
        first = await self._first()
        self._received = first and self._broker.lock(first.number)
        return self._received

    async def peek_first(self):
        first = await self._first()
        return first and first.copy()

    async def settle(self, message, how):
        return how.action is Action.RELEASE or await self._broker.settle_remotely(message, how)

    async def keep_locked(self, sessions_held):
        await asyncio.Future()

    async def close(self):
        await asyncio.sleep(2 * self._broker.delay)
        if self._received:
            self._broker.settle(self._received, Action.RELEASE)
        self._broker.locked_sessions.remove(self.id)

    async def _first(self):
        await asyncio.sleep(2 * self._broker.delay)
        return next((each for each in self._broker.messages.values() if each.session == self.id), None)
