"""Reads the drained entity's settings and counts from the administration API, which needs Manage rights."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from azure.core.exceptions import AzureError, HttpResponseError
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from bridge.drain.bus.client import Bus
from bridge.errors import BridgeError

_CALL_SECONDS = 10


class PropertiesUnavailable(BridgeError):
    """Its text starts with "needs", so that a caller can put a subject before it, as in "the count"."""


@dataclass(frozen=True)
class EntityProperties:
    active: int
    dead_letters: int
    status: str
    dead_letters_on_expiry: bool
    time_to_live: timedelta
    max_delivery_count: int
    forwards_dead_letters_to: str | None = None


async def read_entity_properties(bus: Bus, **options: Any) -> EntityProperties:
    try:
        async with asyncio.timeout(_CALL_SECONDS), _client(bus, retry_total=0, **options) as client:
            name, subscription = bus.settings.queue_or_topic, bus.settings.subscription
            bus.operations.count("manage", 2)
            config: Any
            counts: Any
            if subscription:
                config = await client.get_subscription(name, subscription)
                counts = await client.get_subscription_runtime_properties(name, subscription)
            else:
                config = await client.get_queue(name)
                counts = await client.get_queue_runtime_properties(name)
    except (AzureError, OSError) as error:
        if isinstance(error, HttpResponseError) and error.status_code in (401, 403):
            raise PropertiesUnavailable("needs Manage rights (Azure Service Bus Data Owner)") from None
        failure = type(error).__name__
        raise PropertiesUnavailable(f"needs the administration API, which failed ({failure})") from None
    return EntityProperties(
        active=counts.active_message_count,
        dead_letters=counts.dead_letter_message_count,
        status=config.status,
        dead_letters_on_expiry=config.dead_lettering_on_message_expiration,
        time_to_live=config.default_message_time_to_live,
        max_delivery_count=config.max_delivery_count,
        forwards_dead_letters_to=config.forward_dead_lettered_messages_to,
    )


def _client(bus: Bus, **options: Any) -> ServiceBusAdministrationClient:
    if bus.credential:
        return ServiceBusAdministrationClient(bus.settings.namespace, bus.credential, **options)
    text = bus.settings.connection_string.get_secret_value() if bus.settings.connection_string else ""
    if "UseDevelopmentEmulator=true" in text:  # the client speaks only HTTPS
        raise PropertiesUnavailable("needs Manage rights on Azure, not the local bus or the emulator")
    return ServiceBusAdministrationClient.from_connection_string(text, **options)
