"""Pages through an entity by peeking, which locks nothing and costs no delivery."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache

import structlog
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import number_of, partition_in, partition_of, size_of
from bridge.drain.bus.operations import Allowance, background

log = structlog.get_logger()

Peek = Callable[[int, int], Awaitable[list[Message]]]  # takes a count and the first sequence number

_PAGE_BYTES = 16 * 1024 * 1024
_CONFIRMATIONS = 4  # answers from the lowest partition so far, before no lower one is expected
_MOST_PEEKS = 100  # for one page; an entity has 16 partitions at most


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


def peek_with(bus: Bus, receiver: ServiceBusReceiver, seconds: float) -> Peek:
    """Each message takes a credit, so it may give fewer than were asked for."""

    async def peek(count: int, start: int) -> list[Message]:
        pace = background.get() or Allowance()
        await pace.wait()
        await bus.operations.allowance.wait()
        count = int(min(count, pace.most_at_once, bus.operations.allowance.most_at_once))
        pace.spend(count)  # ahead, so that readers that share the pace take turns
        page = await bus.call(
            lambda: asyncio.wait_for(receiver.peek_messages(count, sequence_number=start), seconds)
        )
        pace.spend(max(1, len(page)) - count)
        bus.operations.count("peek", max(1, len(page)))
        await asyncio.sleep(bus.operations.allowance.seconds_for(2 * len(page)))  # half is for the drain
        return page

    return peek


def lowest_first(peek: Peek) -> Peek:
    """Makes a partitioned entity answer in the order of its sequence numbers, by peeking several times.

    A peek cannot name a partition, so one that never answers is still left out.
    """

    async def ordered(count: int, start: int) -> list[Message]:
        page = await peek(count, start)
        if not page or partition_of(page[0]) == partition_in(start):
            return page
        lowest = await _lowest_from(peek, start, page[0])
        for _ in range(_MOST_PEEKS):
            if not page or partition_of(page[0]) == partition_of(lowest):
                break
            page = await peek(count, number_of(lowest))
        return page if page and partition_of(page[0]) == partition_of(lowest) else [lowest]

    return ordered


async def _lowest_from(peek: Peek, start: int, lowest: Message) -> Message:
    answers = 1
    for _ in range(_MOST_PEEKS):
        if answers == _CONFIRMATIONS or partition_of(lowest) == partition_in(start):
            break
        found = await peek(1, start)
        if not found or partition_of(found[0]) == partition_of(lowest):
            answers += 1
        elif partition_of(found[0]) < partition_of(lowest):
            lowest, answers = found[0], 1
    return lowest


@cache
def _warn_once_of_partitions() -> None:
    log.warning("peek_partial", reason="the entity is partitioned, so peeking may leave messages out")
