"""The owner of the receiver. One task alone grants credit, settles, renews locks, peeks and reconnects."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from azure.servicebus import ServiceBusMessageState
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import MessageLockLostError, MessageNotFoundError

from bridge.drain.bus.client import Bus, close_quietly
from bridge.drain.bus.renewal import lock_duration, renewal_wait
from bridge.drain.bus.settlement import Action, Settlement, settle
from bridge.drain.bus.wire import Wire, take_expiry
from bridge.drain.cancelling import cancel_all
from bridge.drain.request import number_of

log = structlog.get_logger()

OPEN_SECONDS = 20  # opening a receiver takes about seven round trips
QUIET_SECONDS = 1  # without a message, after which the broker is asked whether it is only slow
_LOOK_SECONDS = 4  # between peeks that show whether the connection lives, and whether messages wait
_STALLED_SECONDS = 5
_CALLS_AT_ONCE = 200
_RENEWALS_AT_ONCE = 20  # beyond that, locks share a call
_TRIES = 3


@dataclass(slots=True)
class _Lock:
    connection: int
    renewed_at: float
    duration: float


@dataclass(slots=True)
class _Call:
    make: Callable[[ServiceBusReceiver, Wire], Awaitable[Any]]
    answer: asyncio.Future[Any]  # None if it could not be made
    connection: int
    tries: int = 0


class Link:
    """`credit` says how many messages are wanted now, and `admit` takes one or turns it down."""

    def __init__(
        self,
        bus: Bus,
        credit: Callable[[], int],
        admit: Callable[[Message], bool],
        *,
        dead_letters: bool = False,
    ) -> None:
        self.backlog = False  # as of the last look
        self._bus, self._credit, self._admit, self._dead_letters = bus, credit, admit, dead_letters
        self._wire: Wire | None = None
        self._connection = 0
        self._locks: dict[Message, _Lock] = {}
        self._calls: deque[_Call] = deque()
        self._heard_at = self._reviewed_at = self._looked_at = 0.0
        self._hungry_since: float | None = None  # since when the broker has had credit and sent nothing
        self._answered_look_at = 0.0  # when the latest look that has been answered was sent
        self._stalled_seconds: float = _STALLED_SECONDS  # longer on a bus that was slow to open
        self._last_received = 0

    @property
    def quiet_seconds(self) -> float:
        """For how long the broker has had nothing to deliver. Only an answer shows that: it may be slow."""
        return max(0, self._answered_look_at - self._hungry_since) if self._hungry_since else 0

    @property
    def empty(self) -> bool:
        """Messages that a look shows get longer to arrive. If they do not, another receiver holds them."""
        return self.quiet_seconds > (_LOOK_SECONDS if self.backlog else QUIET_SECONDS)

    def wake(self) -> None:
        """Call it when `credit` has changed."""
        if self._wire:
            self._wire.interrupt()

    async def settle(self, message: Message, how: Settlement) -> bool:
        """False if the lock was lost, in which case the message comes again."""
        lock = self._locks.pop(message, None)
        own_wire = self._wire if lock and lock.connection == self._connection else None
        if own_wire and how.action is Action.COMPLETE and await own_wire.complete(message):
            return True

        async def make(receiver: ServiceBusReceiver, wire: Wire) -> bool:
            if how.action is not Action.RELEASE:
                await settle(receiver, message, how)
            elif wire is own_wire:
                await wire.release(message)
            return True

        settled = lock is not None and await self._call(make, lock.connection)
        if not settled:
            log.warning("lock_lost", sequence_number=message.sequence_number, wanted=how.action.value)
        return bool(settled)

    def forget(self, message: Message) -> None:
        """For a message whose lock is known to be lost."""
        self._locks.pop(message, None)

    async def peek(self, count: int, sequence_number: int) -> list[Message] | None:
        """None if the bus did not answer."""
        if self._bus.error:
            return None
        found: list[Message] | None = await self._call(
            lambda receiver, _: receiver.peek_messages(count, sequence_number=sequence_number),
            self._connection,
        )
        return found

    async def run(self) -> None:
        """Until cancelled. Raises only for what no retry can cure."""
        while True:
            receiver = self._bus.receiver(dead_letters=self._dead_letters)
            try:
                began = time.monotonic()
                await asyncio.wait_for(receiver.__aenter__(), OPEN_SECONDS)
                self._stalled_seconds = max(_STALLED_SECONDS, time.monotonic() - began)
                await self._serve(receiver)
            except Exception as cause:
                self._bus.note_failure(cause)
            finally:
                if self._wire:
                    self._wire.close()
                self._wire = self._hungry_since = None
                await close_quietly(receiver)
            await asyncio.sleep(1)

    async def _serve(self, receiver: ServiceBusReceiver) -> None:
        self._wire = wire = Wire(receiver, self._arrived)
        self._connection += 1
        self._looked_at = time.monotonic() - _LOOK_SECONDS / 2
        self._bus.note_success()
        while True:
            if time.monotonic() > self._reviewed_at + 0.4:
                async with asyncio.timeout(OPEN_SECONDS):  # Python 3.11's wait_for can swallow a cancel
                    await wire.check()
                wire.give_up(sent_before=time.monotonic() - self._stalled_seconds)
                self._review()
            credit = self._credit()
            await wire.set_credit(credit)
            await wire.send_completions()
            self._hungry_since = (self._hungry_since or time.monotonic()) if credit else None
            if self._calls:
                await self._make_calls(receiver, wire)
            elif credit == self._credit():
                await wire.listen(0.5)

    def _arrived(self, message: Message) -> bool:
        self._heard_at, self._hungry_since = time.monotonic(), None
        self.wake()
        if not self._admit(message):
            return False
        self._last_received = max(self._last_received, number_of(message))
        duration = lock_duration(take_expiry(message), datetime.now(UTC), message.enqueued_time_utc)
        self._locks[message] = _Lock(self._connection, self._heard_at, duration)
        return True

    def _review(self) -> None:
        self._reviewed_at = now = time.monotonic()
        due = []
        for message, lock in self._locks.items():
            if now > lock.renewed_at + renewal_wait(lock.duration, len(self._locks)):
                lock.renewed_at = now
                due.append(message)
        size = 1 + len(due) // _RENEWALS_AT_ONCE
        for start in range(0, len(due), size):
            self._call(partial(self._renew, due[start : start + size]), self._connection)
        look_due = now > max(self._looked_at + _LOOK_SECONDS, self._heard_at + 0.4)  # arrivals tell as much
        gone_quiet = self._hungry_since and self._looked_at <= self._hungry_since + QUIET_SECONDS < now
        if look_due or gone_quiet:
            self._looked_at = now
            self._call(self._look_ahead, self._connection)

    async def _renew(self, messages: list[Message], _: ServiceBusReceiver, wire: Wire) -> None:
        held = [message for message in messages if message in self._locks and message.lock_token]
        try:
            if held:
                await wire.renew(held)
        except MessageLockLostError:
            if len(held) == 1:
                self.forget(held[0])
                return
            for half in (held[: len(held) // 2], held[len(held) // 2 :]):  # one lost lock fails the call
                self._call(partial(self._renew, half), self._connection)

    async def _look_ahead(self, receiver: ServiceBusReceiver, _: Wire) -> None:
        sent_at = time.monotonic()
        ahead = await receiver.peek_messages(sequence_number=self._last_received + 1)
        self._answered_look_at = sent_at
        self.backlog = any(message.state == ServiceBusMessageState.ACTIVE for message in ahead)

    def _call(
        self, make: Callable[[ServiceBusReceiver, Wire], Awaitable[Any]], connection: int
    ) -> asyncio.Future[Any]:
        self._calls.append(_Call(make, asyncio.get_running_loop().create_future(), connection))
        self.wake()
        return self._calls[-1].answer

    async def _make_calls(self, receiver: ServiceBusReceiver, wire: Wire) -> None:
        """Many at once, since each is a round trip. Delivery numbers of two connections must not meet."""
        calls = [self._calls.popleft()]
        while (
            self._calls and len(calls) < _CALLS_AT_ONCE and self._calls[0].connection == calls[0].connection
        ):
            calls.append(self._calls.popleft())
        tasks = [asyncio.create_task(self._make(call, receiver, wire)) for call in calls]
        try:
            pending = set(tasks)
            while pending:
                began = time.monotonic()
                done, pending = await asyncio.wait(
                    pending, timeout=self._stalled_seconds, return_when="FIRST_EXCEPTION"
                )
                for task in done:
                    task.result()
                if pending and self._heard_at < began:
                    raise TimeoutError
        except BaseException:
            await self._put_back(calls, tasks)
            raise

    async def _make(self, call: _Call, receiver: ServiceBusReceiver, wire: Wire) -> None:
        try:
            answer = await call.make(receiver, wire)
        except (MessageLockLostError, MessageNotFoundError, ValueError):
            answer = None
        self._heard_at = time.monotonic()
        if not call.answer.done():
            call.answer.set_result(answer)

    async def _put_back(self, calls: list[_Call], tasks: list[asyncio.Task[None]]) -> None:
        """A lock can outlive its connection, so the next one tries again."""
        await cancel_all(tasks)
        for call in calls:
            call.tries += 1
            if not call.answer.done() and call.tries < _TRIES:
                self._calls.append(call)
            elif not call.answer.done():
                call.answer.set_result(None)
