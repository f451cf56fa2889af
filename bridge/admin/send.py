"""Sends messages, as a producer would."""

from collections.abc import Callable, Iterable

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from bridge.drain.bus.client import Bus
from bridge.errors import BridgeError

_LARGEST_BATCH = 1000


async def send(
    bus: Bus, messages: Iterable[ServiceBusMessage], on_sent: Callable[[int], object] = lambda _: None
) -> None:
    """In order, in as few batches as fit. An error says how many had been sent."""
    sent = 0
    try:
        async with bus.sender() as sender:
            batch, session = await sender.create_message_batch(), None

            async def flush() -> None:
                nonlocal batch, sent
                if len(batch):
                    await sender.send_messages(batch)
                    sent += len(batch)
                    on_sent(len(batch))
                    batch = await sender.create_message_batch()

            for message in messages:
                if message.session_id != session or len(batch) >= _LARGEST_BATCH:
                    session = message.session_id
                    await flush()
                try:
                    batch.add_message(message)
                except MessageSizeExceededError:
                    await flush()
                    await sender.send_messages(message)  # one message may be larger than any batch
                    sent += 1
                    on_sent(1)
            await flush()
    except ServiceBusError as error:
        cause = bus.explain(error, "Send", bus.settings.queue_or_topic)
        raise BridgeError(f"{cause} ({sent} sent before that)" if sent else str(cause)) from None
