"""Looks at messages without locking them or costing them a delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Self, TypeVar

from azure.core.exceptions import AzureError
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.exceptions import ServiceBusServerBusyError

from bridge.drain.bus.client import Bus, close_quietly
from bridge.drain.bus.peek import peek_pages
from bridge.drain.bus.sdk_internals import stop_keep_alive

T = TypeVar("T")

SESSIONS_HIDE = "an entity with sessions cannot be peeked"

_CALL_SECONDS = 20
_BUSY_SECONDS = 2


class Peeker:
    """Peeks at the drained entity or at its dead-letter queue, and raises BridgeError if it cannot."""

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
        """Yields the messages from that sequence number on."""
        async for page in peek_pages(lambda *at: self._call(self._page(*at)), start, first=16, largest=250):
            for message in page:
                yield message

    async def _page(self, count: int, start: int) -> list[Message]:
        """Waits and tries again while throttled, as a Standard namespace is during a long scan."""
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
