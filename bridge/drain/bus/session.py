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
from bridge.drain.bus.client import close_quietly, settle
from bridge.drain.bus.message import deliverable, number_of
from bridge.drain.bus.peek_pages import peek_pages, peek_with
from bridge.drain.bus.sdk_internals.locks import take_expiry
from bridge.drain.bus.sdk_internals.session_link import SessionLink
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.domain.lock_renewal import lock_duration, renewal_wait
from bridge.drain.domain.settlement import Action, Settlement
from bridge.drain.domain.timings import Timings

T = TypeVar("T")

_CALL_SECONDS = 8


class Session:
    """Takes over a receiver that has just accepted a session."""

    def __init__(self, receiver: ServiceBusReceiver, link: SessionLink, timings: Timings) -> None:
        self._receiver, self._link, self._timings = receiver, link, timings
        self.id = receiver.session.session_id
        self._lock_duration = lock_duration(take_expiry(receiver.session), datetime.now(UTC))
        self._wait: float = _CALL_SECONDS  # the broker gave this session because it has a message

    async def receive(self, lingers: Callable[[], bool]) -> Message | None:
        """Waits as long as a stored message takes to come, and then for a new one if `lingers()`."""
        link, linger = self._link, self._timings.session_linger
        message = await link.receive(self._wait)
        if message is None and lingers():
            message = await link.receive(linger)
        # Closing at once would hand back a message that is on its way.
        return await link.withdraw(linger + 2 * self._wait) if message is None else message

    async def close(self) -> None:
        """Hands back the unsettled message, if there is one, without counting the delivery."""
        await close_quietly(self._link)

    async def settle(self, message: Message, how: Settlement) -> bool:
        if how.action is Action.RELEASE:  # closing the session does that
            return True
        await self._call(lambda: self._settle_once(message, how))
        return True

    async def peek_first(self) -> Message | None:
        """Returns the message that a receive would bring, skipping scheduled and expired ones."""
        async for page in peek_pages(self._peek, 1, first=1, largest=1):
            if deliverable(page[0]):
                return page[0]
        return None

    async def peek_again(self, message: Message) -> Message | None:
        """Fetches a copy of the message that we have received and not settled."""
        found = await self._peek(1, number_of(message))
        return found[0] if found and number_of(found[0]) == number_of(message) else None

    async def keep_locked(self, sessions_held: Callable[[], int]) -> None:
        """Renews the lock until cancelled. If the lock is lost, the next receive or settlement fails."""
        while True:
            await asyncio.sleep(renewal_wait(self._lock_duration, sessions_held(), self._timings))
            try:
                await self._call(lambda: self._receiver.session.renew_lock(timeout=_CALL_SECONDS))
                take_expiry(self._receiver.session)
            except Exception as error:
                if is_bug(error):
                    report_bug(error)

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await repeat_if_throttled(call)
        except ValueError as error:
            if self._link.is_open:  # otherwise it is how the SDK refuses a call on a closed link
                report_bug(error)
            raise SessionLockLostError() from None

    async def _peek(self, count: int, start: int) -> list[Message]:
        return await self._call(lambda: peek_with(self._receiver, _CALL_SECONDS)(count, start))

    async def _settle_once(self, message: Message, how: Settlement) -> None:
        began = time.monotonic()
        async with asyncio.timeout(_CALL_SECONDS):
            await settle(self._receiver, message, how)
        self._wait = time.monotonic() - began
