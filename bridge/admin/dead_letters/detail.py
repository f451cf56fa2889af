"""One dead letter with its body and properties, for an operator to read."""

import base64
import contextlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.dead_letters.record import body_of, jsonable
from bridge.admin.dead_letters.selection import group_of
from bridge.admin.message_summary import MessageSummary
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import application_properties_of
from bridge.drain.bus.peeker import peek_dead_letters
from bridge.drain.domain import body as bodies
from bridge.drain.domain.message import as_id
from bridge.drain.domain.properties import json_value
from bridge.drain.settings import BridgeSettings


@dataclass(frozen=True)
class BodyView:
    """`text` is the producer's, so whoever shows it must escape it."""

    text: str
    binary: bool  # `text` is base64
    size: int  # of the whole body, in bytes
    truncated: bool


@dataclass(frozen=True)
class DeadLetter:
    summary: MessageSummary
    group: str
    properties: dict[str, Any]  # the AMQP properties that are set, such as `subject`
    application_properties: dict[str, Any]
    body: bytes = field(repr=False)  # unpacked if it was gzip; an AMQP map or list is given as JSON

    def view(self, most_bytes: int | None = None) -> BodyView:
        """At most that many bytes of the body, as text if it is text."""
        try:
            data, binary = self.body.decode(json.detect_encoding(self.body)).encode(), False
        except UnicodeError:
            data, binary = self.body, True
        if b"\0" in data:
            data, binary = self.body, True
        part = data[:most_bytes]
        text = base64.b64encode(part).decode() if binary else part.decode(errors="ignore")
        return BodyView(text, binary, len(self.body), truncated=len(part) < len(data))


async def read_dead_letters(settings: BridgeSettings, sequence_numbers: Collection[int]) -> list[DeadLetter]:
    """Peeks at them, and leaves out any that has gone."""
    async with Bus(settings) as bus:
        return [_dead_letter(message, settings) async for message in peek_dead_letters(bus, sequence_numbers)]


def _dead_letter(message: Message, settings: BridgeSettings) -> DeadLetter:
    summary, own = MessageSummary.of(message, settings), message.raw_amqp_message.properties
    properties = {name: value for name, value in jsonable(own or {}).items() if value is not None}
    body = body_of(message)
    if not isinstance(body, bytes):
        body = b"" if body is None else json.dumps(jsonable(body), ensure_ascii=False).encode()
    with contextlib.suppress(bodies.Malformed):  # then the packed bytes are all that there is to show
        body = bodies.unpacked(body, as_id(own and own.content_encoding))
    readable = {name: _readable(value) for name, value in application_properties_of(message).items()}
    return DeadLetter(summary, group_of(summary), properties, jsonable(readable), body)


def _readable(value: Any) -> Any:
    """Times and durations are shown as rules read them."""
    with contextlib.suppress(bodies.Malformed):
        return json_value(value) if isinstance(value, int) else value
    return value
