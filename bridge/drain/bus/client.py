"""Signs in to the namespace, opens receivers and senders, and puts the SDK's errors into plain words."""

import asyncio
import contextlib
from typing import Any, Self

import structlog
from azure.core.credentials_async import AsyncTokenCredential
from azure.servicebus import ServiceBusSubQueue, TransportType, exceptions
from azure.servicebus.aio import ServiceBusClient, ServiceBusReceiver, ServiceBusSender

from bridge.drain.bus.wire import tolerate_undecodable_messages
from bridge.drain.settings import BusSettings
from bridge.drain.tls import tls_context
from bridge.errors import BridgeError

log = structlog.get_logger()

_CLOSE_SECONDS = 2
_FAILURES_PER_LOG = 30


class SessionMismatch(BridgeError):
    """The entity and SERVICEBUS_SESSIONS disagree, which no retry cures."""


class Bus:
    """Its receivers and senders never retry by themselves: their callers know better when to."""

    def __init__(self, settings: BusSettings) -> None:
        tolerate_undecodable_messages()
        self.settings = settings
        self.credential: AsyncTokenCredential | None = None
        self._name = settings.entity_path or settings.queue_or_topic  # the SDK wants EntityPath's spelling
        self.error: BridgeError | None = None  # why the drain cannot receive
        self.failures = 0  # in a row
        self.total_failures = 0
        self._connected = False
        transport = TransportType.AmqpOverWebsocket if settings.websockets else TransportType.Amqp
        options: dict[str, Any] = {
            "transport_type": transport,
            "retry_total": 0,
            "ssl_context": tls_context(),
        }
        if settings.connection_string:
            text = settings.connection_string.get_secret_value()
            self._client = ServiceBusClient.from_connection_string(text, **options)
        else:
            self.credential = _default_credential()
            self._client = ServiceBusClient(settings.namespace, self.credential, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._client)
        if self.credential:
            await self.credential.close()

    def receiver(self, *, dead_letters: bool = False, **options: Any) -> ServiceBusReceiver:
        """On the drained entity, or on its dead-letter queue."""
        if dead_letters:
            options["sub_queue"] = ServiceBusSubQueue.DEAD_LETTER
        if subscription := self.settings.subscription:
            return self._client.get_subscription_receiver(self._name, subscription, **options)
        return self._client.get_queue_receiver(self._name, **options)

    def sender(self, queue_or_topic: str | None = None) -> ServiceBusSender:
        """To where producers send, unless another is named. A topic takes sends as a queue does."""
        return self._client.get_queue_sender(queue_or_topic or self._name)

    def note_success(self) -> None:
        if self.failures or not self._connected:
            log.info("bus_connected", entity=self.settings.scope)
        self.error, self.failures, self._connected = None, 0, True

    def note_failure(self, cause: Exception) -> None:
        """Raises for what no retry can cure."""
        self.error = self.explain(cause)
        if isinstance(self.error, SessionMismatch):
            raise self.error
        if self.failures % _FAILURES_PER_LOG == 0:
            log.error("bus_lost", error=str(self.error))
        self.failures += 1
        self.total_failures += 1

    def explain(self, error: Exception, right: str = "Listen", entity: str | None = None) -> BridgeError:
        """`right` is what the failed call needs."""
        entity, words = (
            entity or self.settings.entity,
            " ".join(str(error).split())[:300] or "no answer in time",
        )
        if "non-sessionful" in words:
            return SessionMismatch(f"{entity} requires sessions: set SERVICEBUS_SESSIONS=true")
        if "sessionful message receiver cannot" in words:
            return SessionMismatch(f"{entity} has no sessions: unset SERVICEBUS_SESSIONS")
        if isinstance(error, exceptions.MessagingEntityNotFoundError):
            return BridgeError(
                f"{self.settings.namespace} has no entity {entity}: check its name in the settings"
            )
        if isinstance(
            error, exceptions.ServiceBusAuthenticationError | exceptions.ServiceBusAuthorizationError
        ):
            return BridgeError(
                f"Service Bus refused the credential, which needs {right} on {entity}: {words}"
            )
        return BridgeError(f"Service Bus at {self.settings.namespace} failed: {words}")


async def close_quietly(handler: ServiceBusClient | ServiceBusReceiver | ServiceBusSender) -> None:
    """Closing a broken connection can fail or hang, and nothing depends on it."""
    with contextlib.suppress(Exception):
        await asyncio.wait_for(handler.close(), _CLOSE_SECONDS)


def _default_credential() -> AsyncTokenCredential:
    from azure.identity.aio import DefaultAzureCredential  # slow to import, and unused with a SAS key

    return DefaultAzureCredential()
