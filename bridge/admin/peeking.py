"""Looks at messages without locking them or costing them a delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Self, TypeVar

from azure.core.exceptions import AzureError
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.exceptions import ServiceBusServerBusyError

from bridge.drain.body import size_of
from bridge.drain.bus.client import Bus, close_quietly
from bridge.drain.bus.wire import stop_keep_alive
from bridge.drain.request import number_of

T = TypeVar("T")

SESSIONS_HIDE = "an entity with sessions cannot be peeked"

_CALL_SECONDS = 20
_BUSY_SECONDS = 2
_PAGE_MESSAGES = 250
_PAGE_BYTES = 16 * 1024 * 1024


class Peeker:
    """On the drained entity, or on its dead-letter queue. Its errors are BridgeErrors."""

    def __init__(self, bus: Bus, *, dead_letters: bool = False) -> None:
        self._bus = bus
        self._receiver = bus.receiver(dead_letters=dead_letters)

    async def __aenter__(self) -> Self:
        try:
            await self._call(self._receiver.__aenter__())
        except BaseException:
            await close_quietly(self._receiver)
            raise
        stop_keep_alive(self._receiver)
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._receiver)

    async def messages(self, start: int = 1) -> AsyncIterator[Message]:
        """From that sequence number on. Pages start small, and stay so while messages are large."""
        count = 16
        while page := await self._call(self._page(count, start)):
            for message in page:
                yield message
            start = max(start, *map(number_of, page)) + 1
            count = min(_PAGE_MESSAGES, 1 + _PAGE_BYTES // (1 + max(map(size_of, page))))

    async def _page(self, count: int, start: int) -> list[Message]:
        """A long look is throttled on a Standard namespace."""
        while True:
            try:
                return await self._receiver.peek_messages(count, sequence_number=start)
            except ServiceBusServerBusyError:
                await asyncio.sleep(_BUSY_SECONDS)

    async def _call(self, call: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(call, _CALL_SECONDS)
        except (AzureError, OSError) as error:
            raise self._bus.explain(error) from None
