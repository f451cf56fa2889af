"""One locked session: its messages, one at a time, and its lock."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import SessionLockLostError

from bridge.drain.bus.bugs import is_bug, report_bug
from bridge.drain.bus.client import Bus, close_quietly, settle
from bridge.drain.bus.message import deliverable, number_of
from bridge.drain.bus.peek_pages import peek_pages, peek_with
from bridge.drain.bus.sdk_internals.locks import take_expiry
from bridge.drain.bus.sdk_internals.session_link import SessionLink
from bridge.drain.domain.settlement import Action, Settlement

T = TypeVar("T")

_CALL_SECONDS = 8


class Session:
    """Takes over a receiver that has just accepted a session."""

    def __init__(self, receiver: ServiceBusReceiver, link: SessionLink, bus: Bus) -> None:
        self._receiver, self._link, self._bus, self._timings = receiver, link, bus, bus.timings
        self.id = receiver.session.session_id
        self._lock_duration = bus.lock_clock.duration(take_expiry(receiver.session), datetime.now(UTC))
        self._wait: float = _CALL_SECONDS  # the broker gave this session because it has a message

    async def receive(self, lingers: Callable[[], bool]) -> Message | None:
        """Waits as long as a stored message takes to come, and then for a new one if `lingers()`."""
        link, linger = self._link, self._timings.session_linger
        await self._bus.operations.allowance.wait()
        message = await link.receive(self._wait)
        if message is None and lingers():
            message = await link.receive(linger)
        # Closing at once would hand back a message that is on its way.
        if message := message or await link.withdraw(linger + 2 * self._wait):
            self._bus.count_delivery("receive")
            self._bus.lock_clock.compare(message.enqueued_time_utc, datetime.now(UTC))
        return message

    async def close(self) -> None:
        """Hands back the unsettled message, if there is one, without counting the delivery."""
        await close_quietly(self._link)

    async def settle(self, message: Message, how: Settlement) -> bool:
        if how.action is Action.RELEASE:  # closing the session does that
            return True
        self._bus.count_delivery("settle")
        await self._call(lambda: self._settle_once(message, how))
        return True

    async def peek_first(self) -> Message | None:
        """Returns the message that a receive would bring, skipping scheduled and expired ones."""
        async for page in peek_pages(self._peek, 1, first=1, largest=1):
            if deliverable(page[0]):
                self._bus.lock_clock.compare(page[0].enqueued_time_utc, datetime.now(UTC))
                return page[0]
        return None

    async def peek_again(self, message: Message) -> Message | None:
        """Fetches a copy of the message that we have received and not settled."""
        found = await self._peek(1, number_of(message))
        return found[0] if found and number_of(found[0]) == number_of(message) else None

    async def keep_locked(self, sessions_held: Callable[[], int]) -> None:
        """Renews the lock until cancelled. If the lock is lost, the next receive or settlement fails."""
        clock, nap, renewed_at = self._bus.lock_clock, self._timings.usual_renewal, time.monotonic()
        while True:
            # It naps, since a message may yet show that our clock is wrong.
            left = renewed_at + clock.renewal_wait(self._lock_duration, sessions_held()) - time.monotonic()
            await asyncio.sleep(min(left, nap))
            if left <= nap:
                sent_at = time.monotonic()
                if await self._renew():
                    renewed_at = sent_at
                else:
                    await asyncio.sleep(nap)

    async def _renew(self) -> bool:
        """Returns False if it is worth repeating soon."""
        self._bus.operations.count("renew")
        try:
            await self._call(lambda: self._receiver.session.renew_lock(timeout=_CALL_SECONDS))
            take_expiry(self._receiver.session)
        except SessionLockLostError:
            if self._link.has_connection:
                self._bus.lock_clock.distrust("a lock ended before its renewal")
        except Exception as error:
            if is_bug(error):
                report_bug(error)
            return False
        return True

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._bus.call(call)
        except ValueError as error:
            if self._link.is_open:  # otherwise it is how the SDK refuses a call on a closed link
                report_bug(error)
            raise SessionLockLostError() from None

    async def _peek(self, count: int, start: int) -> list[Message]:
        return await self._call(lambda: peek_with(self._bus, self._receiver, _CALL_SECONDS)(count, start))

    async def _settle_once(self, message: Message, how: Settlement) -> None:
        began = time.monotonic()
        async with asyncio.timeout(_CALL_SECONDS):
            await settle(self._receiver, message, how)
        self._wait = time.monotonic() - began
