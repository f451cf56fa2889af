"""One locked session: its messages, one at a time, and its lock."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import ServiceBusError

from bridge.drain.bus.renewal import lock_duration, renewal_wait
from bridge.drain.bus.settlement import Settlement, settle
from bridge.drain.bus.wire import take_expiry
from bridge.drain.request import deliverable, number_of

_LINGER_SECONDS = 0.3  # for the next message, beyond the time that it takes to travel
_CALL_SECONDS = 8


class Session:
    """Takes over a receiver that has just accepted a session."""

    def __init__(self, receiver: ServiceBusReceiver) -> None:
        self._receiver = receiver
        self._lock_duration = lock_duration(take_expiry(receiver.session), datetime.now(UTC))
        self._wait: float = _CALL_SECONDS  # the broker gave this session because it has a message

    async def receive(self) -> Message | None:
        messages = await self._receiver.receive_messages(1, self._wait)
        return messages[0] if messages else None

    async def settle(self, message: Message, how: Settlement) -> None:
        began = time.monotonic()
        await asyncio.wait_for(settle(self._receiver, message, how), _CALL_SECONDS)
        round_trip = time.monotonic() - began
        self._wait = _LINGER_SECONDS + 2 * round_trip

    async def peek_first(self) -> Message | None:
        """The one that a receive would bring. A peek also shows scheduled and expired messages."""
        number = 1
        while page := await self._receiver.peek_messages(1, sequence_number=number, timeout=_CALL_SECONDS):
            if deliverable(page[0]):
                return page[0]
            number = number_of(page[0]) + 1
        return None

    async def keep_locked(self, sessions_held: Callable[[], int]) -> None:
        """Until it is cancelled. If the lock is lost, the next receive or settlement fails."""
        while True:
            await asyncio.sleep(renewal_wait(self._lock_duration, sessions_held()))
            with contextlib.suppress(ServiceBusError):
                await self._receiver.session.renew_lock()
            take_expiry(self._receiver.session)
