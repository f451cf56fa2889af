"""The base classes of links, and the links that carry a client's messages and management requests."""

from collections import deque
from dataclasses import replace
from typing import Any
from uuid import uuid4

from bridge.localbus.amqp import definitions as amqp
from bridge.localbus.amqp.values import DecodeError, expect
from bridge.localbus.entities.message import unbatch
from bridge.localbus.errors import NotAllowed, OperationRefused, TooLarge
from bridge.localbus.protocol.channel import SERIAL_MODULUS, UNLIMITED, Channel, Settle
from bridge.localbus.protocol.management import answer

_BATCH_FORMAT = 0x80013700


class BaseLink:
    """The bus's end of a link. It is identified by the handle that the client chose."""

    def __init__(self, channel: Channel, request: amqp.Attach, path: str) -> None:
        self.channel, self.context, self.request, self.path = channel, channel.context, request, path
        self.handle = request.handle
        self.attached = self.ended = False

    def open(self) -> None:
        """Answers the client's attach, now or later, or raises `OperationRefused`."""
        raise NotImplementedError

    def on_flow(self, flow: amqp.Flow) -> None:
        pass

    def on_transfer(self, transfer: amqp.Transfer, payload: bytes) -> None:
        raise DecodeError("a receiver sent a transfer")

    def end(self, *, orderly: bool) -> None:
        """Called when the link, its channel or its connection ends."""
        self.ended = True

    def detach(self, refusal: OperationRefused | None = None, *, closed: bool = True) -> None:
        if self.ended:
            return
        if not self.attached:  # even a refusal begins with an attach
            self.attach(source=None, target=None)
        self.channel.send(
            amqp.Detach(handle=self.handle, closed=closed, error=refusal.error if refusal else None)
        )
        self.end(orderly=True)

    def attach(self, **changes: Any) -> None:
        request = self.request
        reply = amqp.Attach(
            name=request.name,
            handle=self.handle,
            role=not request.role,
            snd_settle_mode=request.snd_settle_mode,
            rcv_settle_mode=request.rcv_settle_mode,
            source=request.source and amqp.SourceTerminus(address=request.source.address),
            target=request.target,
            initial_delivery_count=0,
            max_message_size=self.context.max_message_bytes,
        )
        self.channel.send(replace(reply, **changes))
        self.attached = True


class IncomingLink(BaseLink):
    """Puts deliveries together from their frames, and tells the client what came of each."""

    def __init__(self, channel: Channel, request: amqp.Attach, path: str) -> None:
        super().__init__(channel, request, path)
        self._first: amqp.Transfer | None = None
        self._parts: list[bytes] = []
        self._size = 0

    def open(self) -> None:
        self.attach()
        self.channel.send_flow(self.handle, self.request.initial_delivery_count or 0, UNLIMITED)

    def consume(self, payload: bytes, message_format: int) -> None:
        raise NotImplementedError

    def on_transfer(self, transfer: amqp.Transfer, payload: bytes) -> None:
        first = self._first = self._first or transfer
        self._size += len(payload)
        if self._size <= self.context.max_message_bytes:
            self._parts.append(payload)
        if not transfer.aborted:
            if transfer.more:
                return
            delivery_id, outcome = expect(first.delivery_id, int), self._outcome(first.message_format)
            if not first.settled:
                self.channel.send(
                    amqp.Disposition(role=amqp.RECEIVER, first=delivery_id, settled=True, state=outcome)
                )
        self._first, self._parts, self._size = None, [], 0

    def _outcome(self, message_format: int) -> amqp.Outcome:
        try:
            if self._size > (limit := self.context.max_message_bytes):
                raise TooLarge(f"The message has {self._size} bytes, and the limit is {limit}.")
            self.consume(b"".join(self._parts), message_format)
        except OperationRefused as refusal:
            return amqp.RejectedOutcome(error=refusal.error)
        return amqp.AcceptedOutcome()


class SenderLink(IncomingLink):
    """Serves a client's sender."""

    def open(self) -> None:
        self.context.permissions.require("Send")
        self.context.throttle.admit("attach")
        self.context.namespace.destinations(self.path)  # refuses what cannot be sent to
        super().open()

    def consume(self, payload: bytes, message_format: int) -> None:
        self.context.throttle.admit("send")
        messages = list(unbatch(payload)) if message_format == _BATCH_FORMAT else [payload]
        self.context.namespace.send(self.path, messages)
        self.context.throttle.count("send", len(messages) - 1)


class RequestLink(IncomingLink):
    def consume(self, payload: bytes, message_format: int) -> None:
        if self.path not in self.channel.reply_links:
            raise NotAllowed(f"No link takes the replies of '{self.path}'.")
        self.channel.reply_links[self.path](answer(self.context, self.path, payload))


class OutgoingLink(BaseLink):
    """Sends no more than the client's credit allows. Other deliveries wait for more credit."""

    def __init__(self, channel: Channel, request: amqp.Attach, path: str) -> None:
        super().__init__(channel, request, path)
        self.credit = self._delivery_count = 0
        self._waiting: deque[tuple[bytes, bytes, Settle | None]] = deque()

    def on_flow(self, flow: amqp.Flow) -> None:
        # The client grants credit from the deliveries that it has seen, so subtract those still in transit.
        in_transit = (self._delivery_count - flow.delivery_count) % SERIAL_MODULUS
        self.credit = max(0, flow.link_credit - in_transit)
        self._send_waiting()
        self.on_credit(drain=flow.drain)
        if flow.drain:
            self._delivery_count, self.credit = self._delivery_count + self.credit, 0
        if (flow.drain or flow.echo) and self.attached and not self.ended:
            self.channel.send_flow(self.handle, self._delivery_count, self.credit, drain=flow.drain)

    def on_credit(self, *, drain: bool) -> None:
        """Called when `credit` has been set. With `drain`, what this call leaves unused is withdrawn."""

    def deliver(self, tag: bytes, payload: bytes, settle: Settle | None = None) -> None:
        self._waiting.append((tag, payload, settle))
        self._send_waiting()

    def end(self, *, orderly: bool) -> None:
        super().end(orderly=orderly)
        self._waiting.clear()
        self.channel.forget_deliveries(self.handle)

    def _send_waiting(self) -> None:
        while self.credit and self._waiting:
            self.credit -= 1
            self._delivery_count += 1
            self.channel.deliver(self.handle, *self._waiting.popleft())


class ReplyLink(OutgoingLink):
    def open(self) -> None:
        self.channel.reply_links[self.path] = lambda reply: self.deliver(uuid4().bytes, reply)
        self.attach()

    def end(self, *, orderly: bool) -> None:
        super().end(orderly=orderly)
        self.channel.reply_links.pop(self.path, None)
