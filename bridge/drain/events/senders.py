"""Puts events on the response entity, with several sends in flight."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import starmap

from azure.servicebus import ServiceBusMessageBatch
from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageProperties
from azure.servicebus.exceptions import MessageSizeExceededError

from bridge import exact_json
from bridge.drain.bus.client import Bus, cancel_all, close_quietly, open_link
from bridge.drain.bus.sdk_internals.batches import encoding_once
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.events.event import Event

_MOST_SENDERS = 8  # an SDK sender has a connection of its own, and carries one send at a time
_LARGEST_BATCH = 1000  # events; the broker stores one batch while the next is encoded
EVENTS_PER_SENDER = 500  # about what fits in the Standard tier's batch of 256 KB
_LONGEST_SESSION_ID = 128
_FILTERABLE = ("correlation_id", "status", "error_code")


def message_for(event: Event) -> AmqpAnnotatedMessage:
    """A ServiceBusMessage would give the same bytes, and make sending two fifths more costly."""
    body = event.as_json()
    fits = len(event.correlation.encode("utf-16-le")) <= 2 * _LONGEST_SESSION_ID
    properties = AmqpMessageProperties(
        content_type="application/json",
        # Duplicate detection then drops a repeat after a crash, and lets the answer to a resend through.
        message_id=event.key,
        correlation_id=event.correlation,
        # The session id. An entity with sessions needs one, and a partitioned one keeps order by it.
        group_id=event.correlation if fits else event.id,
        subject=event.status,
    )
    filterable = {name: value for name in _FILTERABLE if (value := body[name])}
    return AmqpAnnotatedMessage(
        data_body=exact_json.dumps(body), properties=properties, application_properties=filterable
    )


class EventSenders:
    """A sender is opened when there is first enough to send, so light traffic uses one connection."""

    def __init__(self, bus: Bus, entity: str, *, batches: bool) -> None:
        self._bus, self._entity, self._batches = bus, entity, batches
        self._senders: list[tuple[ServiceBusSender, asyncio.Task[None]]] = []  # each with its opening
        self._unsent: deque[Event] = deque()
        self._in_flight: dict[ServiceBusSender, list[Event]] = {}

    def open(self, count: int) -> None:
        """Starts to open senders until there are that many. Beside a busy drain, that takes seconds."""
        while len(self._senders) < count:
            sender = self._bus.sender(self._entity)
            self._senders.append((sender, asyncio.create_task(open_link(sender))))

    async def send(self, events: Sequence[Event], sent: list[Event]) -> None:
        """Sends them in any order, adding to `sent`. A failure is raised once no send is in flight."""
        self._unsent, all_taken = deque(events), asyncio.get_running_loop().create_future()
        sends = math.ceil(len(events) / EVENTS_PER_SENDER) if self._batches else len(events)
        self.open(min(sends, _MOST_SENDERS))

        async def join_in(sender: ServiceBusSender, opening: asyncio.Task[None]) -> None:
            await asyncio.wait([opening, all_taken], return_when=asyncio.FIRST_COMPLETED)
            if opening.done():
                opening.result()
                await self._keep_sending(sender, sent)
                all_taken.cancel()  # so that a sender that is still opening holds nothing up

        for error in await asyncio.gather(*starmap(join_in, self._senders[:sends]), return_exceptions=True):
            if error:
                raise error

    def stop(self) -> list[Event]:
        """Starts no further send. Returns the events of those that the broker has not answered."""
        self._unsent.clear()
        return [event for events in self._in_flight.values() for event in events]

    async def close(self) -> None:
        await cancel_all([opening for _, opening in self._senders])
        await asyncio.gather(*(close_quietly(sender) for sender, _ in self._senders))

    async def _keep_sending(self, sender: ServiceBusSender, sent: list[Event]) -> None:
        while self._unsent:
            events = self._in_flight[sender] = []
            try:
                message = await self._next_message(sender, events)
                await repeat_if_throttled(partial(sender.send_messages, message))
            finally:
                del self._in_flight[sender]
            sent += events

    async def _next_message(
        self, sender: ServiceBusSender, taken: list[Event]
    ) -> AmqpAnnotatedMessage | ServiceBusMessageBatch:
        if not self._batches:
            taken.append(self._unsent.popleft())
            return message_for(taken[0])
        batch = await sender.create_message_batch()
        with encoding_once(batch), contextlib.suppress(MessageSizeExceededError):
            while self._unsent and len(taken) < _LARGEST_BATCH:
                batch.add_message(message_for(self._unsent[0]))
                taken.append(self._unsent.popleft())
        return batch
