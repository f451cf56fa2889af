"""Sends messages, as a producer would."""

from collections.abc import Iterable

from azure.servicebus import ServiceBusMessage, ServiceBusMessageBatch
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from bridge.admin.progress import Advance, no_progress
from bridge.drain.bus.client import Bus, close_quietly, open_link
from bridge.errors import BridgeError

Outgoing = ServiceBusMessage | AmqpAnnotatedMessage

_LARGEST_BATCH = 500  # a Standard namespace allows 1,000 messages a second, sent and received together


async def send(bus: Bus, messages: Iterable[Outgoing], on_sent: Advance = no_progress) -> None:
    """In order, in as few batches as fit. An error says how many had been sent."""
    sender, sent = bus.sender(), 0
    batch: ServiceBusMessageBatch

    async def deliver(what: Outgoing | ServiceBusMessageBatch, count: int) -> None:
        nonlocal sent
        await bus.send(sender, what, count)
        sent += count
        on_sent(count)

    async def flush() -> None:
        nonlocal batch
        if len(batch):
            await deliver(batch, len(batch))
            batch = await sender.create_message_batch()

    try:
        await open_link(sender)
        batch, session = await sender.create_message_batch(), None
        for message in messages:
            if _session_of(message) != session or len(batch) >= _LARGEST_BATCH:
                session = _session_of(message)
                await flush()
            try:
                batch.add_message(message)
            except MessageSizeExceededError:
                await flush()
                await deliver(message, 1)  # one message may be larger than any batch
        await flush()
    except (ServiceBusError, TimeoutError) as error:
        cause = bus.explain(error, "Send", bus.settings.queue_or_topic)
        raise BridgeError(f"{cause} ({sent} sent before that)" if sent else str(cause)) from None
    finally:
        await close_quietly(sender)


def _session_of(message: Outgoing) -> object:
    properties = (message.raw_amqp_message if isinstance(message, ServiceBusMessage) else message).properties
    return properties.group_id if properties else None
