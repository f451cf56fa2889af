"""Pages through an entity by peeking, which locks nothing and costs no delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache

import structlog
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.bus.message import number_of, partition_of, size_of
from bridge.drain.bus.sdk_internals import top_up_reply_credit
from bridge.drain.bus.throttling import repeat_if_throttled

log = structlog.get_logger()

Peek = Callable[[int, int], Awaitable[list[Message]]]  # takes a count and the first sequence number

_PAGE_BYTES = 16 * 1024 * 1024


async def peek_pages(peek: Peek, start: int, *, first: int, largest: int) -> AsyncIterator[list[Message]]:
    """Asks for `first` messages, and then for up to `largest` at a time, or fewer if messages are large.

    A partitioned entity answers each peek from any one partition, so its pages may leave messages out.
    """
    count = first
    while page := await peek(count, start):
        if partition_of(page[0]):
            _warn_once_of_partitions()
        yield page
        start = max(start, *map(number_of, page)) + 1
        count = min(largest, 1 + _PAGE_BYTES // (1 + max(map(size_of, page))))


def peek_with(receiver: ServiceBusReceiver, seconds: float) -> Peek:
    async def peek(most: int, start: int) -> list[Message]:
        await top_up_reply_credit(receiver)
        return await asyncio.wait_for(receiver.peek_messages(most, sequence_number=start), seconds)

    return lambda most, start: repeat_if_throttled(lambda: peek(most, start))


@cache
def _warn_once_of_partitions() -> None:
    log.warning("peek_partial", reason="the entity is partitioned, so peeking may leave messages out")
