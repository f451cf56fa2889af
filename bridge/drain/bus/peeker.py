"""A connection of its own for looking at messages, as commands and the page do."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator
from typing import Self

from azure.core.exceptions import AzureError
from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.client import Bus, close_quietly, open_link
from bridge.drain.bus.message import number_of, partition_of
from bridge.drain.bus.peek_pages import lowest_first, peek_pages, peek_with
from bridge.drain.bus.sdk_internals.keep_alive import stop_keep_alive

PARTITIONS_HIDE = "the entity is partitioned, so peeking may leave messages out"

_CALL_SECONDS = 20


class Peeker:
    """Peeks at the drained entity or at its dead-letter queue, and raises BridgeError if it cannot."""

    def __init__(self, bus: Bus, *, dead_letters: bool = False) -> None:
        self.partitioned = False  # known once a message has been seen
        self._bus, self._dead_letters = bus, dead_letters
        self._receiver = bus.receiver_to_peek(dead_letters=dead_letters)
        self._peek = lowest_first(peek_with(bus, self._receiver, _CALL_SECONDS))

    async def __aenter__(self) -> Self:
        try:
            with self._explaining():
                await open_link(self._receiver)
        except BaseException:
            await close_quietly(self._receiver)
            raise
        stop_keep_alive(self._receiver)
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._receiver)

    async def messages(self, start: int = 1) -> AsyncGenerator[Message, None]:
        """Yields the messages from that sequence number on."""
        with self._explaining():
            async for page in peek_pages(self._peek, start, first=16, largest=250):
                self.partitioned = bool(partition_of(page[0]))
                for message in page:
                    yield message

    async def first_number(self, start: int = 1) -> int | None:
        with self._explaining():
            return next(map(number_of, await self._peek(1, start)), None)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (AzureError, OSError) as error:
            raise self._bus.explain(error, dead_letters=self._dead_letters) from None


async def peek_dead_letters(
    bus: Bus, sequence_numbers: Collection[int], stop: asyncio.Event | None = None
) -> AsyncIterator[Message]:
    """Yields those of them that are still there."""
    if not (wanted := set(sequence_numbers)):
        return
    last = max(wanted)
    async with Peeker(bus, dead_letters=True) as peeker:
        async for message in peeker.messages(min(wanted)):
            if (number := number_of(message)) in wanted:
                wanted.remove(number)
                yield message
            if number >= last or (stop and stop.is_set()):
                return
