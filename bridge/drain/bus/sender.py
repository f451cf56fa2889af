"""Puts status events or published messages on an entity: in batches, unless the entity refuses batches."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from bridge.drain.bus.client import Bus, close_quietly, open_link
from bridge.drain.bus.sdk_internals.batches import encoding_once

T = TypeVar("T")
OnRefusal = Callable[[T, ServiceBusError], None]

_LINKS_WITHOUT_BATCHES = 8  # an SDK sender has a connection of its own, and carries one send at a time
_NOT_ALLOWED = b"amqp:not-allowed"


class Sender(Generic[T]):
    """`write` makes the message for an item."""

    def __init__(self, bus: Bus, entity: str | None, write: Callable[[T], AmqpAnnotatedMessage]) -> None:
        self._bus, self._entity, self._write = bus, entity, write
        self._batches = True
        self._links: list[ServiceBusSender] = []

    async def send(self, items: Sequence[T], sent: list[T], on_refusal: OnRefusal[T] | None = None) -> None:
        """Sends them in any order, adding to `sent`. A failure is raised once no send is in flight.

        With `on_refusal`, an item that the entity will never take is passed to that, and is no failure.
        """
        unsent = deque(items)
        if self._batches:
            await self._send_batches(unsent, sent)
        links = range(min(len(unsent), _LINKS_WITHOUT_BATCHES))
        sends = [self._send_singly(place, unsent, sent, on_refusal) for place in links]
        for error in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
            raise error

    async def close(self) -> None:
        """The next send opens new connections."""
        links, self._links = self._links, []
        await asyncio.gather(*map(close_quietly, links))

    async def _link(self, place: int) -> ServiceBusSender:
        if place == len(self._links):
            self._links.append(self._bus.sender(self._entity))
            await open_link(self._links[place])
        return self._links[place]

    async def _send_batches(self, unsent: deque[T], sent: list[T]) -> None:
        """It leaves in `unsent` those that must go alone."""
        link, alone = await self._link(0), []
        while unsent and self._batches:
            batch, taken = await link.create_message_batch(), list[T]()
            most = self._bus.operations.allowance.most_at_once
            with encoding_once(batch), contextlib.suppress(MessageSizeExceededError):
                while unsent and len(taken) < most:
                    batch.add_message(self._write(unsent[0]))
                    taken.append(unsent.popleft())
            if not taken:  # Premium takes a message that is larger than any batch
                alone.append(unsent.popleft())
                continue
            try:
                await self._bus.send(link, batch, len(taken))
            except ServiceBusError as error:
                if not _is_refusal(error):
                    raise
                self._batches = False  # a partitioned entity refuses one that has several session ids
                alone += taken
            else:
                sent += taken
        unsent.extendleft(reversed(alone))

    async def _send_singly(
        self, place: int, unsent: deque[T], sent: list[T], on_refusal: OnRefusal[T] | None
    ) -> None:
        link = await self._link(place)
        while unsent:
            item = unsent.popleft()
            try:
                await self._bus.send(link, self._write(item), 1)
            except ServiceBusError as error:
                self._batches |= _is_refusal(error)  # so it was this item, and not batches, that was refused
                if not (on_refusal and _is_refusal(error)):
                    raise
                on_refusal(item, error)
            else:
                sent.append(item)


def _is_refusal(error: ServiceBusError) -> bool:
    condition = getattr(error.inner_exception, "condition", None)
    return isinstance(error, MessageSizeExceededError) or condition == _NOT_ALLOWED
