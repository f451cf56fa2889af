"""Signs in to the namespace, opens receivers and senders, and puts the SDK's errors into plain words."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Protocol, Self, TypeVar

import structlog
from azure.core.credentials_async import AsyncTokenCredential
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus import ServiceBusSubQueue, TransportType, exceptions
from azure.servicebus.aio import ServiceBusClient, ServiceBusReceiver, ServiceBusSender
from azure.servicebus.exceptions import ServiceBusAuthenticationError, ServiceBusAuthorizationError

from bridge.drain.bus.bugs import describe_bug, is_bug, report_bug
from bridge.drain.bus.operations import Operation, operations_on
from bridge.drain.bus.proxy import websocket_proxy
from bridge.drain.bus.sdk_internals.decoding import tolerate_undecodable_messages
from bridge.drain.bus.sdk_internals.management_link import keep_management_link, without_link
from bridge.drain.bus.throttling import StillThrottled, Throttling, repeat_if_throttled
from bridge.drain.domain.lock_renewal import LockClock
from bridge.drain.domain.settlement import Action, Settlement
from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings
from bridge.drain.settings import BusSettings
from bridge.entra import async_credential
from bridge.errors import BridgeError
from bridge.outbound import certificate_problem, tls_context

log = structlog.get_logger()

T = TypeVar("T")

OPEN_SECONDS = 20  # opening a receiver takes about seven round trips
_CLOSE_SECONDS = 2
_FAILURES_PER_LOG = 30


class SessionMismatch(BridgeError):
    """The entity and SERVICEBUS_SESSIONS disagree, so retrying cannot help."""


class Forwarded(BridgeError):
    """The entity passes its dead letters on to another, so its dead-letter queue cannot be read."""


class _Closable(Protocol):
    async def close(self) -> None: ...


class Bus:
    """A namespace. The SDK's own retries are off, because each caller decides when to retry."""

    def __init__(
        self,
        settings: BusSettings,
        timings: Timings = DEFAULT_TIMINGS,
        credential: AsyncTokenCredential | None = None,
        *,
        retries_mismatch: bool = False,
    ) -> None:
        """A `credential` that is given is the caller's to close."""
        tolerate_undecodable_messages()
        self.settings, self.timings = settings, timings
        self.credential: AsyncTokenCredential | None = None
        self._owns_credential, self._retries_mismatch = credential is None, retries_mismatch
        self._name = settings.entity_path or settings.queue_or_topic  # the SDK wants EntityPath's spelling
        self.error: BridgeError | None = None  # why the drain cannot receive
        self.failures = 0  # in a row
        self.total_failures = 0
        self._connected = False
        self._throttling = Throttling()
        self.operations = operations_on(settings.namespace, settings.operations_per_second)
        self.lock_clock = LockClock(timings)
        self.deliveries = 0  # how often a message has been received or settled
        transport = TransportType.AmqpOverWebsocket if settings.websockets else TransportType.Amqp
        tls = tls_context()
        options: dict[str, Any] = {"transport_type": transport, "retry_total": 0, "ssl_context": tls}
        if settings.websockets:
            options["http_proxy"] = websocket_proxy(settings.namespace)
        if settings.connection_string:
            text = settings.connection_string.get_secret_value()
            self._client = ServiceBusClient.from_connection_string(text, **options)
        else:
            self.credential = credential or async_credential()
            self._client = ServiceBusClient(settings.namespace, self.credential, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._client)
        if self.credential and self._owns_credential:
            await self.credential.close()

    def receiver(self, *, dead_letters: bool = False, **options: Any) -> ServiceBusReceiver:
        """Returns a receiver for the drained entity, or for its dead-letter queue."""
        if dead_letters:
            options["sub_queue"] = ServiceBusSubQueue.DEAD_LETTER
        if subscription := self.settings.subscription:
            receiver = self._client.get_subscription_receiver(self._name, subscription, **options)
        else:
            receiver = self._client.get_queue_receiver(self._name, **options)
        return keep_management_link(receiver)

    def receiver_to_peek(self, *, dead_letters: bool = False) -> ServiceBusReceiver:
        """An entity with sessions takes no receiver without a session, but it can be peeked without one."""
        receiver = self.receiver(dead_letters=dead_letters)
        return without_link(receiver) if self.settings.sessions and not dead_letters else receiver

    def count_delivery(self, operation: Operation) -> None:
        self.deliveries += 1
        self.operations.count(operation)

    async def call(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats the call while it is throttled, which also slows the receives."""
        return await repeat_if_throttled(call, self.operations.allowance.slow_down)

    async def send(self, sender: ServiceBusSender, what: Any, count: int) -> None:
        """Sends a message, or a batch of `count`, within the allowance."""
        await self.operations.allowance.wait()
        self.operations.count("send", count)
        await self.call(lambda: sender.send_messages(what))

    def sender(self, queue_or_topic: str | None = None) -> ServiceBusSender:
        """Returns a sender for the producers' entity, or for the named one. It works for topics too."""
        return self._client.get_queue_sender(queue_or_topic or self._name)

    def record_success(self) -> None:
        if self.failures or not self._connected:
            log.info("bus_connected", entity=self.settings.scope)
        self.error, self.failures, self._connected = None, 0, True
        self._throttling.end()

    def record_failure(self, cause: Exception) -> None:
        """Counts and logs a failure to receive. Raises a SessionMismatch, unless that is retried too."""
        if isinstance(cause, exceptions.ServiceBusServerBusyError):
            self.operations.allowance.slow_down()
            with contextlib.suppress(StillThrottled):
                self._throttling.wait_after(cause)
                return  # the attach was throttled, and the caller repeats it
        self.error = self.explain(cause)
        if isinstance(self.error, SessionMismatch) and not self._retries_mismatch:
            raise self.error
        if self.failures % _FAILURES_PER_LOG == 0 and not is_bug(cause):
            log.error("bus_lost", error=str(self.error))
        self.failures += 1
        self.total_failures += 1

    def explain(
        self,
        error: Exception,
        right: str = "Listen",
        entity: str | None = None,
        *,
        dead_letters: bool = False,
    ) -> BridgeError:
        """Puts an SDK error into plain words, and reports a bug of ours. The failed call needs `right`."""
        if isinstance(error, BridgeError):
            return error
        if is_bug(error):
            report_bug(error)
            return BridgeError(describe_bug(error))
        entity, namespace = entity or self.settings.entity, self.settings.namespace
        words = " ".join(str(error).split())[:300] or "no answer in time"
        if "non-sessionful" in words:
            return SessionMismatch(f"{entity} requires sessions: set SERVICEBUS_SESSIONS=true")
        if "sessionful message receiver cannot" in words:
            return SessionMismatch(f"{entity} has no sessions: unset SERVICEBUS_SESSIONS")
        if "auto-forwarding" in words:
            if dead_letters:
                return Forwarded(f"{entity} forwards its dead letters to another entity: look for them there")
            return BridgeError(f"{entity} forwards its messages to another entity: drain that one instead")
        if isinstance(error, exceptions.MessagingEntityNotFoundError):
            return BridgeError(f"{namespace} has no entity {entity}: check its name in the settings")
        if isinstance(error, ServiceBusAuthenticationError | ServiceBusAuthorizationError):
            needs = f"{right} on {entity}"
            return BridgeError(f"Service Bus refused the credential, which needs {needs}: {words}")
        return BridgeError(f"Service Bus at {namespace} failed: {certificate_problem(error) or words}")


async def settle(receiver: ServiceBusReceiver, message: Message, how: Settlement) -> None:
    if how.action is Action.COMPLETE:
        await receiver.complete_message(message)
    elif how.action is Action.DEAD_LETTER:
        await receiver.dead_letter_message(message, how.reason, how.description)
    else:
        await receiver.abandon_message(message)


async def open_link(handler: ServiceBusReceiver | ServiceBusSender) -> None:
    """Attaches a receiver or a sender, and repeats that while it is throttled."""

    async def attach() -> None:
        async with asyncio.timeout(OPEN_SECONDS):
            await handler.__aenter__()

    await repeat_if_throttled(attach)


async def close_quietly(handler: _Closable) -> None:
    """Closing a broken connection can fail or hang, and nothing depends on it."""
    try:
        await asyncio.wait_for(handler.close(), _CLOSE_SECONDS)
    except Exception as error:
        if is_bug(error):
            report_bug(error)


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels until they end: on Python 3.11 the SDK loses a cancellation that arrives with a frame.

    It goes on if it is cancelled itself, since a task that it left behind could run for ever.
    """
    running, interruption = set(tasks), None
    while running:
        for task in running:
            task.cancel()
        try:
            await asyncio.wait(running, timeout=0.5)
        except asyncio.CancelledError as cancellation:
            interruption = cancellation
        for task in [task for task in running if task.done()]:
            running.remove(task)
            if not task.cancelled() and (error := task.exception()) and is_bug(error):
                report_bug(error)
    if interruption:
        raise interruption
