"""A queue that the user lends to `doctor --live`. Only the messages that were sent here are ever removed."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from datetime import datetime, timedelta
from functools import partial

from azure.servicebus import ServiceBusMessage
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import MessageLockLostError
from pydantic import TypeAdapter, ValidationError

from bridge.admin.send import send
from bridge.drain.bus.client import Bus, Forwarded, close_quietly, open_link
from bridge.drain.bus.peeker import Peeker
from bridge.drain.bus.sdk_internals.link import AmqpLink
from bridge.drain.bus.sdk_internals.locks import take_expiry
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.settings import BridgeSettings, types
from bridge.errors import BridgeError, explain

ARRIVAL_SECONDS = 10
_LONGEST_LOCK_SECONDS = 300
_TIME_TO_LIVE = timedelta(minutes=15)  # in case the command is killed


def scratch_settings(
    settings: BridgeSettings, typed: str, routes: Iterable[BridgeSettings]
) -> BridgeSettings:
    """Returns `settings` with the scratch queue as their entity, or refuses a queue that is in use."""
    try:
        queue = TypeAdapter(types.EntityName).validate_python(typed.strip().strip("/"))
    except ValidationError as error:
        raise BridgeError(explain(error.errors(), lambda _: ["--live"])) from None
    if "$" in queue or "/subscriptions/" in queue.lower():
        raise BridgeError("--live takes a queue, not a subscription or a dead-letter queue")
    for route in routes:
        if queue.lower() in (route.queue_or_topic.lower(), str(route.response_entity or "").lower()):
            raise BridgeError(f"--live needs a scratch queue, but a route drains or publishes to {queue}")
    if settings.entity_path:
        raise BridgeError("--live needs a SERVICEBUS_CONNECTION_STRING that has no EntityPath")
    entity = {"request_queue": queue, "topic": None, "subscription": None, "sessions": False}
    return settings.model_copy(update=entity)


class Taker:
    """Receives with exact credit, as the bridge does. `held` has the messages that it has not settled."""

    def __init__(
        self, receiver: ServiceBusReceiver, tag: str, held: list[Message], arrival_seconds: float
    ) -> None:
        self._arrival_seconds = arrival_seconds
        self.link = AmqpLink(receiver, self._admit)
        self.arrived: list[Message] = []
        self.expiries: list[datetime | None] = []  # of the locks of all that have arrived
        self._receiver, self._tag, self._held = receiver, tag, held

    async def take(self, count: int) -> list[Message]:
        """Returns fewer if they do not arrive in time."""
        self.arrived, deadline = [], time.monotonic() + self._arrival_seconds
        await self.link.set_credit(count)
        while len(self.arrived) < count and time.monotonic() < deadline:
            await self.link.listen(0.5)
        await self.link.set_credit(0)
        return self.arrived

    async def round_trip(self) -> None:
        """Returns once the broker has read everything that was sent before."""
        await repeat_if_throttled(partial(self._receiver.peek_messages, sequence_number=1))

    async def release(self, message: Message) -> None:
        await self.link.release(message)
        self._held.remove(message)

    async def complete_held(self) -> None:
        for message in list(self._held):
            with contextlib.suppress(MessageLockLostError):
                await repeat_if_throttled(partial(self._receiver.complete_message, message))
            self._held.remove(message)

    def _admit(self, message: Message) -> bool:
        if ours := message.correlation_id == self._tag:
            self.expiries.append(take_expiry(message))
            self.arrived.append(message)
            self._held.append(message)
        return ours


class ScratchQueue:
    def __init__(self, bus: Bus, arrival_seconds: float) -> None:
        self._arrival_seconds = arrival_seconds
        self.bus, self.name = bus, bus.settings.entity
        self._tag = f"sbridge-doctor-{secrets.token_hex(8)}"
        self._held: dict[bool, list[Message]] = {False: [], True: []}  # by whether they are dead letters
        self._places = [False]

    async def require_empty(self) -> None:
        found = await self._holds_any(dead_letters=False)
        with contextlib.suppress(Forwarded):
            found = found or await self._holds_any(dead_letters=True)
            self._places = [False, True]
        if found:
            raise BridgeError(f"--live needs an empty queue, but {self.name} holds messages or dead letters")

    async def send(self, count: int) -> None:
        """They share a partition, because one call cannot renew the locks of several."""
        message = partial(ServiceBusMessage, "{}", time_to_live=_TIME_TO_LIVE, partition_key=self._tag)
        await send(self.bus, [message(correlation_id=self._tag) for _ in range(count)])

    async def peek(self, *, dead_letters: bool = False) -> list[Message]:
        async with Peeker(self.bus, dead_letters=dead_letters) as peeker:
            return [each async for each in peeker.messages() if each.correlation_id == self._tag]

    @contextlib.asynccontextmanager
    async def taker(self, *, dead_letters: bool = False) -> AsyncIterator[Taker]:
        receiver = self.bus.receiver(dead_letters=dead_letters)
        try:
            await open_link(receiver)
            yield Taker(receiver, self._tag, self._held[dead_letters], self._arrival_seconds)
        finally:
            await close_quietly(receiver)

    async def clear(self) -> None:
        """Removes our messages. One that is locked unseen comes back only when its lock expires."""
        async with asyncio.timeout(_LONGEST_LOCK_SECONDS + 2 * self._arrival_seconds):
            for dead_letters in self._places:
                while left := await self.peek(dead_letters=dead_letters):
                    async with self.taker(dead_letters=dead_letters) as taker:
                        if not self._held[dead_letters]:
                            await taker.take(len(left))
                        await taker.complete_held()

    async def _holds_any(self, *, dead_letters: bool) -> bool:
        async with Peeker(self.bus, dead_letters=dead_letters) as peeker:
            return await anext(peeker.messages(), None) is not None
