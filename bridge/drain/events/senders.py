"""Puts events on the response entity: in batches over one connection, unless the entity refuses batches."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence
from functools import partial

from azure.servicebus import ServiceBusMessageBatch
from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageProperties
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from bridge import exact_json
from bridge.drain.bus.client import Bus, close_quietly, open_link
from bridge.drain.bus.sdk_internals.batches import encoding_once
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.events.event import Event

_SENDERS_WITHOUT_BATCHES = 8  # an SDK sender has a connection of its own, and carries one send at a time
_NOT_ALLOWED = b"amqp:not-allowed"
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
    def __init__(self, bus: Bus, entity: str) -> None:
        self._bus, self._entity = bus, entity
        self._batches = True
        self._senders: list[ServiceBusSender] = []

    async def send(self, events: Sequence[Event], sent: list[Event]) -> None:
        """Sends them in any order, adding to `sent`. A failure is raised once no send is in flight."""
        unsent, count = deque(events), 1 if self._batches else min(len(events), _SENDERS_WITHOUT_BATCHES)
        sends = [self._keep_sending(place, unsent, sent) for place in range(count)]
        for error in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
            self._batches = not (self._batches and _is_not_allowed(error))
            raise error

    async def close(self) -> None:
        """The next send opens new connections."""
        senders, self._senders = self._senders, []
        await asyncio.gather(*map(close_quietly, senders))

    async def _keep_sending(self, place: int, unsent: deque[Event], sent: list[Event]) -> None:
        if place == len(self._senders):
            self._senders.append(self._bus.sender(self._entity))
            await open_link(self._senders[place])
        sender = self._senders[place]
        while unsent:
            message, taken = await _next_batch(sender, unsent) if self._batches else _next_single(unsent)
            await repeat_if_throttled(partial(sender.send_messages, message))
            sent += taken


def _next_single(unsent: deque[Event]) -> tuple[AmqpAnnotatedMessage, list[Event]]:
    event = unsent.popleft()
    return message_for(event), [event]


async def _next_batch(
    sender: ServiceBusSender, unsent: deque[Event]
) -> tuple[ServiceBusMessageBatch, list[Event]]:
    batch, taken = await sender.create_message_batch(), []
    with encoding_once(batch), contextlib.suppress(MessageSizeExceededError):
        while unsent:
            batch.add_message(message_for(unsent[0]))
            taken.append(unsent.popleft())
    return batch, taken


def _is_not_allowed(error: BaseException) -> bool:
    """A partitioned entity answers so to a batch that has several session ids."""
    refusal = error.inner_exception if isinstance(error, ServiceBusError) else None
    return bool(getattr(refusal, "condition", None) == _NOT_ALLOWED)
