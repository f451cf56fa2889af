"""Turns a message from the SDK into a Request."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, cast

from azure.servicebus import ServiceBusMessage, ServiceBusMessageState
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.amqp import AmqpMessageBodyType, AmqpMessageProperties
from msgspec import Raw

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain import message as plain
from bridge.drain.domain.body import Malformed
from bridge.drain.domain.properties import Undecodable, plain_number
from bridge.drain.domain.request import Request
from bridge.drain.settings import RequestSettings

_LARGE_BODY = 256 * 1024
_NO_PROPERTIES = AmqpMessageProperties()


class RequestReader:
    """Parses large bodies on one thread, because parsing takes memory and would delay lock renewals."""

    def __init__(self, scope: str, settings: RequestSettings) -> None:
        self._read = partial(read_request, scope=scope, settings=settings)
        self._thread = ThreadPoolExecutor(1, "body-reader")

    async def read(self, message: Message) -> Request:
        if unpacked_size_of(message) < _LARGE_BODY:
            return self._read(message)
        return await asyncio.wrap_future(self._thread.submit(self._read, message))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def number_of(message: Message) -> int:
    return message.sequence_number or 0


def deliveries_of(message: Message) -> int:
    """Before this one. The SDK's own property lists every field of the header first."""
    header = message.raw_amqp_message.header
    return 0 if header is None else header.delivery_count or 0


def enqueued_ms_of(message: Message) -> int:
    """The SDK's own property makes a datetime of it first."""
    return int((message.raw_amqp_message.annotations or {}).get(b"x-opt-enqueued-time") or 0)


def partition_of(message: Message) -> int:
    return partition_in(number_of(message))


def partition_in(sequence_number: int) -> int:
    """A partitioned entity puts the partition in the top 16 bits of the sequence number. Others give 0."""
    return sequence_number >> 48


def deliverable(message: Message) -> bool:
    expires = message.expires_at_utc
    return message.state == ServiceBusMessageState.ACTIVE and not (expires and expires <= datetime.now(UTC))


def read_request(message: Message, scope: str, settings: RequestSettings) -> Request:
    return settings.mapper.request(as_plain_values(message), scope)


def as_plain_values(message: Message) -> plain.Message:
    content: bytes | Malformed
    try:
        content = _bytes_of(message)
    except (Malformed, *bodies.UNREADABLE) as error:
        content = Malformed(*bodies.malformed(error).args)
    own = _properties_of(message)
    return plain.Message(
        content,
        application_properties_of(message),
        subject=plain.as_id(own.subject),
        message_id=plain.as_id(own.message_id),
        correlation_id=plain.as_id(own.correlation_id),
        session_id=plain.as_id(own.group_id),
        content_type=plain.as_id(own.content_type),
        content_encoding=plain.as_id(own.content_encoding),
        enqueued_ms=enqueued_ms_of(message),
        sequence_number=number_of(message),
        deliveries=deliveries_of(message),
    )


def application_properties_of(message: Message) -> dict[bytes, Any]:
    properties = message.application_properties
    return cast("dict[bytes, Any]", properties) if isinstance(properties, dict) else {}


def property_of(message: Message, name: str) -> Any:
    return application_properties_of(message).get(name.encode())


def size_of(message: ServiceBusMessage) -> int:
    return sum(map(len, message.body)) if message.body_type is AmqpMessageBodyType.DATA else _weigh(message)


def unpacked_size_of(message: ServiceBusMessage) -> int:
    """The most memory that its body can need."""
    start = _unpacked_start(message)  # `swells` and `resting_size_of` would each unpack it
    return bodies.MAX_BYTES if start > _LARGE_BODY else max(size_of(message), start)


def swells(message: ServiceBusMessage) -> bool:
    """Whether it is gzip data that unpacks to a large body. The size that such data states can be false."""
    return _unpacked_start(message) > _LARGE_BODY


def resting_size_of(message: ServiceBusMessage) -> int:
    """The memory that its body needs, except while one that `swells` is unpacked."""
    return max(size_of(message), _unpacked_start(message))


def _unpacked_start(message: ServiceBusMessage) -> int:
    encoding = _properties_of(message).content_encoding
    if encoding and bodies.is_gzip(plain.as_id(encoding)):
        with suppress(Malformed, *bodies.UNREADABLE):
            return len(bodies.unpacked(_bytes_of(message), "gzip", _LARGE_BODY))
    return 0


def _properties_of(message: ServiceBusMessage) -> AmqpMessageProperties:
    own = message.raw_amqp_message.properties
    return _NO_PROPERTIES if own is None else own  # testing their truth would list every field


def _bytes_of(message: ServiceBusMessage) -> bytes:
    if message.body_type is AmqpMessageBodyType.SEQUENCE:
        raise Malformed("the body is an AMQP sequence; send a JSON object")
    value = b"".join(message.body) if message.body_type is AmqpMessageBodyType.DATA else message.body
    if value is None:
        return b""
    if isinstance(value, Undecodable):
        raise Malformed("the message holds an AMQP value that is too deep or unreadable; send JSON text")
    if isinstance(value, bytes):
        return value
    return exact_json.dumps(_with_text(value))


def _with_text(value: Any) -> Any:
    """The SDK gives the strings of an AMQP map as bytes."""
    if isinstance(value, dict):
        return {_with_text(key): _with_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal):
        return Raw(str(value))
    if isinstance(value, float):
        return Raw(json.dumps(value))  # `dumps` hides a NaN
    return plain_number(value) if isinstance(value, int) else value


def _weigh(message: ServiceBusMessage) -> int:
    level = list(message.body) if message.body_type is AmqpMessageBodyType.SEQUENCE else [message.body]
    total = 0
    while level:
        total += sum(len(value) if isinstance(value, bytes) else 8 for value in level)
        level = exact_json.children_of(level)
    return total
