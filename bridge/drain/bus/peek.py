"""Pages through an entity by peeking, which locks nothing and costs no delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.bus.message import number_of, size_of

Peek = Callable[[int, int], Awaitable[list[Message]]]  # takes a count and the first sequence number

_PAGE_BYTES = 16 * 1024 * 1024


async def peek_pages(peek: Peek, start: int, *, first: int, largest: int) -> AsyncIterator[list[Message]]:
    """Asks for `first` messages, and then for up to `largest` at a time, or fewer if messages are large."""
    count = first
    while page := await peek(count, start):
        yield page
        start = max(start, *map(number_of, page)) + 1
        count = min(largest, 1 + _PAGE_BYTES // (1 + max(map(size_of, page))))


def peek_with(receiver: ServiceBusReceiver, seconds: float) -> Peek:
    return lambda most, start: asyncio.wait_for(receiver.peek_messages(most, sequence_number=start), seconds)
