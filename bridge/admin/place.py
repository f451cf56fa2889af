"""Names one message on the bus, so that an action touches only the message that was listed."""

import asyncio
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import NamedTuple, Self

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import enqueued_ms_of, number_of
from bridge.drain.bus.peeker import peek_dead_letters
from bridge.time_formats import utc_datetime


class Place(NamedTuple):
    """A sequence number is not enough, because an entity that is made again repeats them."""

    sequence_number: int
    enqueued_at: datetime

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(number_of(message), utc_datetime(enqueued_ms_of(message) / 1000))


async def dead_letters_at(
    bus: Bus, places: Collection[Place], stop: asyncio.Event | None = None
) -> AsyncIterator[Message]:
    """Peeks at those that are still there."""
    wanted = set(places)
    async for message in peek_dead_letters(bus, [each.sequence_number for each in wanted], stop):
        if Place.of(message) in wanted:
            yield message
