"""A receiver that stays connected. It grants credit, settles, renews locks, peeks and reconnects."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from azure.servicebus import ServiceBusMessageState
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import (
    MessageAlreadySettled,
    MessageLockLostError,
    MessageNotFoundError,
    ServiceBusServerBusyError,
)

from bridge.drain.bus.bugs import report_bug
from bridge.drain.bus.client import OPEN_SECONDS, Bus, cancel_all, close_quietly, settle
from bridge.drain.bus.message import number_of, partition_of
from bridge.drain.bus.sdk_internals.link import AmqpLink
from bridge.drain.bus.sdk_internals.locks import take_expiry
from bridge.drain.bus.sdk_internals.own_connection import OwnConnection
from bridge.drain.bus.throttling import Throttling
from bridge.drain.domain.lock_renewal import locks_per_call
from bridge.drain.domain.settlement import Action, Settlement

log = structlog.get_logger()

_STALLED_SECONDS = 5
_REVIEW_SECONDS = 0.45
_REFILL_SECONDS = 0.05
_CALLS_AT_ONCE = 200
_TRIES = 3
_MakeCall = Callable[[ServiceBusReceiver, AmqpLink], Awaitable[Any]]


@dataclass(slots=True)
class _Lock:
    connection: int
    renewed_at: float
    duration: float
    repeat_at: float = math.inf  # when to repeat a renewal that was throttled


@dataclass(slots=True)
class _QueuedCall:
    make: _MakeCall
    answer: asyncio.Future[Any]  # None if it could not be made
    connection: int
    tries: int = 0
    repeat_after: float | None = None  # seconds, if it has just been throttled


class ManagedReceiver:
    """`credit` says how many messages are wanted now. `admit` takes one, or returns False to release it."""

    def __init__(self, bus: Bus, credit: Callable[[], int], admit: Callable[[Message], bool]) -> None:
        self.backlog = False  # whether the latest peek found messages waiting
        self._bus, self._credit, self._admit, self._timings = bus, credit, admit, bus.timings
        self._link: AmqpLink | None = None
        self._connection = 0
        self._credit_changed = asyncio.Event()
        self._locks: dict[Message, _Lock] = {}
        self._calls: deque[_QueuedCall] = deque()
        self._has_calls = asyncio.Event()
        self._call_overdue = False  # stops deliveries, which would make a lost answer look merely slow
        self._heard_at = self._peeked_at = 0.0
        self._waiting_since: float | None = None  # since when the broker has had credit and sent nothing
        self._answered_peek_at = 0.0  # when the latest answered peek was sent
        self._stalled_seconds: float = _STALLED_SECONDS  # longer on a bus that was slow to open
        self.last_received = 0  # the highest sequence number
        self._peeking_ahead: asyncio.Future[None] | None = None
        self._throttling = Throttling()

    @property
    def quiet_seconds(self) -> float:
        """How long the broker is known to have had nothing to deliver. Only an answered peek shows that."""
        return max(0, self._answered_peek_at - self._waiting_since) if self._waiting_since else 0

    @property
    def empty(self) -> bool:
        """Messages that a peek shows get longer to arrive. If they do not, another receiver holds them."""
        patience = self._timings.peek_interval if self.backlog else self._timings.bus_silence
        return self.quiet_seconds > patience

    def wake(self) -> None:
        """Call it when `credit` has changed."""
        self._credit_changed.set()

    async def settle(self, message: Message, how: Settlement) -> bool:
        """False if the lock was lost, in which case the message comes again."""
        lock = self._locks.pop(message, None)
        self._bus.count_delivery("settle")
        own_link = self._link if lock and lock.connection == self._connection else None
        if own_link and how.action is not Action.RELEASE and await own_link.settle(message, how):
            return True

        async def make(receiver: ServiceBusReceiver, link: AmqpLink) -> bool:
            if how.action is not Action.RELEASE:
                await settle(receiver, message, how)
            elif link is own_link:
                await link.release(message)
            return True

        settled = lock is not None and await self._call(make, lock.connection)
        if not settled:
            log.warning("lock_lost", sequence_number=message.sequence_number, wanted=how.action.value)
        return bool(settled)

    async def peek_again(self, message: Message) -> Message | None:
        """Fetches a copy of a message that we have locked, if the broker shows it."""
        with contextlib.suppress(ConnectionError):
            for found in await self.peek(1, number_of(message)) if message in self._locks else ():
                if number_of(found) == number_of(message):
                    return found
        return None

    def forget(self, message: Message) -> None:
        """Stops renewing a lock that is known to be lost."""
        self._locks.pop(message, None)

    async def peek(self, count: int, start: int) -> list[Message]:
        """Raises ConnectionError if the bus does not answer."""
        found: list[Message] | None = None
        if not self._bus.error:
            found = await self._call(lambda receiver, _: receiver.peek_messages(count, sequence_number=start))
        if found is None:
            raise ConnectionError("the peek was not answered")
        self._bus.operations.count("peek", max(1, len(found)))
        return found

    async def run(self, *, dead_letters: bool = False) -> None:
        """Receives until it is cancelled. Raises only if retrying cannot help."""
        while True:
            receiver = self._bus.receiver(dead_letters=dead_letters)
            try:
                began = time.monotonic()
                await asyncio.wait_for(receiver.__aenter__(), OPEN_SECONDS)
                self._stalled_seconds = max(_STALLED_SECONDS, time.monotonic() - began)
                await self._serve(receiver)
            except Exception as cause:
                self._bus.record_failure(cause)
            finally:
                if self._link:
                    self._link.give_up(sent_before=math.inf)
                self._link = self._waiting_since = None
                await close_quietly(receiver)
            await asyncio.sleep(1)

    async def _serve(self, receiver: ServiceBusReceiver) -> None:
        self._link = link = AmqpLink(receiver, self._arrived)
        self._connection += 1
        self._peeked_at = time.monotonic() - self._timings.peek_interval / 2
        self._bus.record_success()
        wire = OwnConnection(receiver)
        duties = (
            wire.read(),
            wire.writer.run(),
            self._keep_granting(link),
            self._keep_reviewing(link, wire),
            self._keep_calling(receiver, link),
        )
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            ended, _ = await asyncio.wait(tasks, return_when="FIRST_EXCEPTION")
            tasks.remove(failed := next(task for task in ended if task.exception()))
            failed.result()
        finally:
            await cancel_all(tasks)

    async def _keep_granting(self, link: AmqpLink) -> None:
        while link.is_open:  # a call that fails can close it, and then raises the cause
            self._credit_changed.clear()
            wanted = 0 if self._call_overdue else self._credit()
            # What was granted stays, since a withdrawal would release the messages that are on their way.
            credit = int(min(wanted, max(link.credit, self._bus.operations.allowance.left(), 0)))
            await link.set_credit(credit)
            self._waiting_since = (self._waiting_since or time.monotonic()) if credit else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFILL_SECONDS if wanted and not credit else None):
                    await self._credit_changed.wait()

    async def _keep_reviewing(self, link: AmqpLink, wire: OwnConnection) -> None:
        while link.is_open:
            now = time.monotonic()
            link.give_up(sent_before=now - self._stalled_seconds)
            self._renew_due_locks(now)
            self._peek_if_due(now)
            await wire.writer.add_heartbeat_if_due()
            self.wake()  # `_call_overdue` may have changed
            await asyncio.sleep(_REVIEW_SECONDS)

    async def _keep_calling(self, receiver: ServiceBusReceiver, link: AmqpLink) -> None:
        """Makes the queued calls, and refreshes the token between them. The SDK cannot do both at once."""
        while True:
            async with asyncio.timeout(OPEN_SECONDS):  # Python 3.11's wait_for can swallow a cancel
                await link.check()
            if self._calls:
                await self._make_calls(receiver, link)
                continue
            self._has_calls.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REVIEW_SECONDS):
                    await self._has_calls.wait()

    def _arrived(self, message: Message) -> bool:
        self._heard_at, self._waiting_since = time.monotonic(), None
        self._throttling.end()
        self._bus.count_delivery("receive")
        self.wake()
        if not self._admit(message):
            return False
        self.last_received = max(self.last_received, number_of(message))
        duration = self._bus.lock_clock.duration(
            take_expiry(message), datetime.now(UTC), message.enqueued_time_utc
        )
        self._locks[message] = _Lock(self._connection, self._heard_at, duration)
        return True

    def _peek_if_due(self, now: float) -> None:
        peek_due = now > max(self._peeked_at + self._timings.peek_interval, self._heard_at + 0.4)
        since = self._waiting_since
        gone_quiet = since and self._peeked_at <= since + self._timings.bus_silence < now
        if (peek_due or gone_quiet) and (self._peeking_ahead is None or self._peeking_ahead.done()):
            self._peeked_at = now
            self._peeking_ahead = self._call(self._peek_ahead)

    def _renew_due_locks(self, now: float) -> None:
        due = defaultdict(list)  # by partition, because one call cannot span several
        for message, lock in self._locks.items():
            wait = self._bus.lock_clock.renewal_wait(lock.duration, len(self._locks))
            if now > min(lock.renewed_at + wait, lock.repeat_at):
                lock.renewed_at, lock.repeat_at = now, math.inf
                due[partition_of(message)].append(message)
        size = locks_per_call(len(self._locks))
        for messages in due.values():
            for start in range(0, len(messages), size):
                self._call(partial(self._renew, messages[start : start + size]))

    async def _renew(self, messages: list[Message], _: ServiceBusReceiver, link: AmqpLink) -> None:
        held = [message for message in messages if message in self._locks and message.lock_token]
        try:
            if held:
                self._bus.operations.count("renew")
                await link.renew(held)
                self._throttling.end()
        except ServiceBusServerBusyError as refusal:  # repeating this very call would add to later renewals
            self._bus.operations.allowance.slow_down()
            repeat_at = time.monotonic() + self._throttling.wait_after(refusal)
            for lock in filter(None, map(self._locks.get, held)):
                lock.repeat_at = repeat_at
        except MessageLockLostError:
            if len(held) == 1:
                if (lost := self._locks.get(held[0])) and lost.connection == self._connection:
                    self._bus.lock_clock.distrust("a lock ended before its renewal")
                self.forget(held[0])
                return
            for half in (held[: len(held) // 2], held[len(held) // 2 :]):  # one lost lock fails the call
                self._call(partial(self._renew, half))

    async def _peek_ahead(self, receiver: ServiceBusReceiver, _: AmqpLink) -> None:
        sent_at = time.monotonic()
        ahead = await receiver.peek_messages(sequence_number=self.last_received + 1)
        self._answered_peek_at = sent_at
        self._bus.operations.count("peek")
        self._throttling.end()
        self.backlog = any(message.state == ServiceBusMessageState.ACTIVE for message in ahead)

    def _call(self, make: _MakeCall, connection: int | None = None) -> asyncio.Future[Any]:
        call = _QueuedCall(make, asyncio.get_running_loop().create_future(), connection or self._connection)
        self._queue(call)
        return call.answer

    def _queue(self, call: _QueuedCall) -> None:
        self._calls.append(call)
        self._has_calls.set()

    async def _make_calls(self, receiver: ServiceBusReceiver, link: AmqpLink) -> None:
        """Makes queued calls together, but only those of one connection: each numbers its deliveries anew."""
        calls = [self._calls.popleft()]
        connection = calls[0].connection
        while self._calls and len(calls) < _CALLS_AT_ONCE and self._calls[0].connection == connection:
            calls.append(self._calls.popleft())
        tasks = [asyncio.create_task(self._make(call, receiver, link)) for call in calls]
        try:
            pending = set(tasks)
            while pending:
                began, patience = time.monotonic(), self._stalled_seconds
                done, pending = await asyncio.wait(pending, timeout=patience, return_when="FIRST_EXCEPTION")
                for task in done:
                    task.result()
                if pending and self._heard_at < began:
                    raise TimeoutError
                self._call_overdue = not done
        except BaseException:
            self._put_back(calls)
            await cancel_all(tasks)
            raise
        finally:
            self._call_overdue = False
        for call in calls:
            if call.repeat_after is not None:  # other calls go on while this one waits
                asyncio.get_running_loop().call_later(call.repeat_after, self._queue, call)

    async def _make(self, call: _QueuedCall, receiver: ServiceBusReceiver, link: AmqpLink) -> None:
        call.repeat_after = None
        try:
            answer = await call.make(receiver, link)
        except (MessageLockLostError, MessageNotFoundError, MessageAlreadySettled):
            answer = None
        except ValueError as error:
            if link.is_open:  # otherwise it is how the SDK refuses a call on a closed link
                report_bug(error)
            answer = None
        except ServiceBusServerBusyError as refusal:
            self._heard_at = time.monotonic()
            self._bus.operations.allowance.slow_down()
            call.repeat_after = self._throttling.wait_after(refusal)
            return
        self._heard_at = time.monotonic()
        if not call.answer.done():
            call.answer.set_result(answer)

    def _put_back(self, calls: list[_QueuedCall]) -> None:
        """Queues unanswered calls for the next connection, because a lock can outlive its connection."""
        for call in calls:
            call.tries += 1
            if not call.answer.done() and call.tries < _TRIES:
                self._calls.append(call)
            elif not call.answer.done():
                call.answer.set_result(None)
