"""What Service Bus's administration API says of the drained entity. It needs Manage."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from azure.core.exceptions import AzureError, HttpResponseError
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from bridge.drain.bus.client import Bus
from bridge.errors import BridgeError

_CALL_SECONDS = 10
_NEEDS_MANAGE = "needs Manage rights (with Entra, Azure Service Bus Data Owner)"


class Undescribed(BridgeError):
    """Its text says what is missing, and reads on from a subject, as in "the count needs ..."."""


@dataclass(frozen=True)
class Entity:
    active: int
    dead_letters: int
    status: str
    dead_letters_on_expiry: bool
    time_to_live: timedelta
    max_delivery_count: int


async def describe(bus: Bus, **client_options: Any) -> Entity:
    try:
        async with asyncio.timeout(_CALL_SECONDS), _client(bus, retry_total=0, **client_options) as client:
            name, subscription = bus.settings.queue_or_topic, bus.settings.subscription
            rules: Any
            counts: Any
            if subscription:
                rules = await client.get_subscription(name, subscription)
                counts = await client.get_subscription_runtime_properties(name, subscription)
            else:
                rules = await client.get_queue(name)
                counts = await client.get_queue_runtime_properties(name)
    except (AzureError, OSError) as error:
        if isinstance(error, HttpResponseError) and error.status_code in (401, 403):
            raise Undescribed(_NEEDS_MANAGE) from None
        raise Undescribed(f"needs the administration API, which failed ({type(error).__name__})") from None
    return Entity(
        active=counts.active_message_count,
        dead_letters=counts.dead_letter_message_count,
        status=rules.status,
        dead_letters_on_expiry=rules.dead_lettering_on_message_expiration,
        time_to_live=rules.default_message_time_to_live,
        max_delivery_count=rules.max_delivery_count,
    )


def _client(bus: Bus, **options: Any) -> ServiceBusAdministrationClient:
    if bus.credential:
        return ServiceBusAdministrationClient(bus.settings.namespace, bus.credential, **options)
    text = bus.settings.connection_string.get_secret_value() if bus.settings.connection_string else ""
    if "UseDevelopmentEmulator=true" in text:  # the client speaks only HTTPS
        raise Undescribed("needs Manage rights on Azure: the local bus and the emulator cannot be asked")
    return ServiceBusAdministrationClient.from_connection_string(text, **options)
