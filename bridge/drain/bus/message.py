"""Turns a message from the SDK into a Request."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import orjson
from azure.servicebus import ServiceBusMessage, ServiceBusMessageState
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.amqp import AmqpMessageBodyType

from bridge.drain.bus.sdk_internals import Undecodable
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import Malformed
from bridge.drain.domain.request import BULK_FIELDS, Request, key_of, ledger_id, shown
from bridge.drain.settings import RequestSettings

_LARGE_BODY = 256 * 1024
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


class RequestReader:
    """Parses large bodies on one thread, because parsing takes memory and would delay lock renewals."""

    def __init__(self, scope: str, settings: RequestSettings) -> None:
        self._read = partial(read_request, scope=scope, settings=settings)
        self._thread = ThreadPoolExecutor(1, "body-reader")

    async def read(self, message: Message) -> Request:
        if size_of(message) < _LARGE_BODY:
            return self._read(message)
        return await asyncio.wrap_future(self._thread.submit(self._read, message))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def number_of(message: Message) -> int:
    return message.sequence_number or 0


def partition_of(message: Message) -> int:
    """A partitioned entity puts the partition in the top 16 bits of the sequence number. Others give 0."""
    return number_of(message) >> 48


def deliverable(message: Message) -> bool:
    expires = message.expires_at_utc
    return message.state == ServiceBusMessageState.ACTIVE and not (expires and expires <= datetime.now(UTC))


def read_request(message: Message, scope: str, settings: RequestSettings) -> Request:
    body, problem = None, None
    try:
        body = read_body(message, settings.body_path)
    except Malformed as error:
        problem = str(error)
    enqueued = message.enqueued_time_utc
    enqueued_ms, sequence_number = round(enqueued.timestamp() * 1000) if enqueued else 0, number_of(message)
    found = (_as_text(_lookup(source, message, body)) for source in settings.correlation_from)
    correlation = next(filter(None, found), None) or f"{enqueued_ms}-{sequence_number}"
    identity = ledger_id(scope, correlation)
    message_id = shown(_as_text(_lookup("message_id", message, body))) or None
    envelope = (identity, shown(correlation), message_id, enqueued_ms, sequence_number)
    if body is None:
        return Request(*envelope, problem)

    digest = bodies.fingerprint(body.job, settings.fingerprint_ignore)
    subject = _as_text(_lookup("subject", message, body))
    key = key_of(identity + digest)  # targets remember keys, so what goes into one must never change
    name = settings.idempotency_field
    added = {name: key} if name and body.job.get(name) is None else {}
    return Request(
        *envelope,
        fingerprint=digest,
        subject=subject and key_of(subject),
        key=key,
        content=bodies.with_fields(body.content, added),
        own_fields=frozenset(each for each in BULK_FIELDS if body.job.get(each) is not None or each in added),
        trace_headers=_trace_headers(message),
        redelivered=bool(message.delivery_count),
    )


def _lookup(source: str, message: Message, body: bodies.Body | None) -> Any:
    where, _, name = source.partition(".")
    if where == "property":
        return property_of(message, name)
    if where != "body":
        return getattr(message.raw_amqp_message.properties, where, None)
    if body is None:
        return None
    value = bodies.field_at(body.whole, name)
    return bodies.field_at(body.job, name) if value is bodies.ABSENT else value


def property_of(message: Message, name: str) -> Any:
    properties = message.application_properties
    return properties.get(name.encode()) if isinstance(properties, dict) else None


def _as_text(value: Any) -> str:
    """Returns the value as text, or an empty string if it cannot be an id."""
    if value is None or value is bodies.ABSENT or isinstance(value, dict | list | bool):
        return ""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _trace_headers(message: Message) -> dict[str, str]:
    parent = _as_text(property_of(message, "traceparent") or property_of(message, "Diagnostic-Id")).strip()
    if not _TRACEPARENT.fullmatch(parent):
        return {}
    state = _as_text(property_of(message, "tracestate")).strip()
    return {"traceparent": parent} | ({"tracestate": state} if _TRACESTATE.fullmatch(state) else {})


def size_of(message: ServiceBusMessage) -> int:
    return sum(map(len, message.body)) if message.body_type is AmqpMessageBodyType.DATA else _weigh(message)


def read_body(message: ServiceBusMessage, path: str | None = None) -> bodies.Body:
    return bodies.parse_body(lambda: _bytes_of(message), path)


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
    return orjson.dumps(_with_text(value), option=orjson.OPT_NON_STR_KEYS)


def _with_text(value: Any) -> Any:
    """The SDK gives the strings of an AMQP map as bytes."""
    if isinstance(value, dict):
        return {_with_text(key): _with_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal):  # the SDK gets their digits wrong
        raise Malformed("the body holds an AMQP decimal; send the body as JSON text")
    return orjson.Fragment(json.dumps(value)) if isinstance(value, float) else value  # orjson hides a NaN


def _weigh(message: ServiceBusMessage) -> int:
    level = list(message.body) if message.body_type is AmqpMessageBodyType.SEQUENCE else [message.body]
    total = 0
    while level:
        total += sum(len(value) if isinstance(value, bytes) else 8 for value in level)
        level = bodies.children_of(level)
    return total
