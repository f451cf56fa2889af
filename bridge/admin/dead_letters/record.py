"""A whole message as JSON values, which is one line of a backup, and the way back to a message."""

import base64
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageBodyType
from pydantic import BaseModel

from bridge.admin.message_summary import MessageSummary
from bridge.drain.bus.message import application_properties_of
from bridge.drain.domain.mapping import FIRST_PLACE
from bridge.drain.domain.properties import DATETIME_OFFSET, TIMESPAN, URI, Timestamp, Undecodable
from bridge.drain.settings import BridgeSettings

_SECTIONS = (
    "header",
    "properties",
    "application_properties",
    "annotations",
    "delivery_annotations",
    "footer",
)
_TYPED_SECTIONS = ("properties", "application_properties")
_DESCRIBED = {DATETIME_OFFSET: "datetime-offset", TIMESPAN: "timespan", URI: "uri"}
# For each name in `types`, what the SDK sends as a value of that type, given the value's text.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "uuid": UUID,
    "decimal": lambda text: Decimal(text) if Decimal(text).is_finite() else text,
    "timestamp": lambda text: _Typed("TIMESTAMP", int(text)),
    "datetime-offset": lambda text: _described(DATETIME_OFFSET, _Typed("LONG", int(text))),
    "timespan": lambda text: _described(TIMESPAN, _Typed("LONG", int(text))),
    "uri": lambda text: _described(URI, text),
}
# The others tell when it was made and when it expires, so they would make a restored message expire at once.
_KEPT_PROPERTIES = (
    *("message_id", "correlation_id", "subject", "group_id", "content_type", "content_encoding"),
    *("to", "reply_to", "reply_to_group_id"),
)
ADDED_BY_THE_BROKER = ("DeadLetterReason", "DeadLetterErrorDescription")


def record_of(letter: MessageSummary, message: Message, settings: BridgeSettings) -> dict[str, Any]:
    sections = {name: getattr(message.raw_amqp_message, name) for name in _SECTIONS}
    sections["application_properties"] = application_properties_of(message) or None
    whole = {"body_type": message.body_type.value, "body": body_of(message), **sections}
    types = {name: _types_in(sections[name] or {}) for name in _TYPED_SECTIONS}
    origin = {"route": settings.route_name, "entity": settings.entity}
    return {**origin, **asdict(letter), **jsonable(whole), "types": types}


def body_of(message: Message) -> Any:
    if message.body_type is AmqpMessageBodyType.VALUE:
        return message.body
    return b"".join(message.body) if message.body_type is AmqpMessageBodyType.DATA else list(message.body)


def jsonable(value: Any) -> Any:
    """The SDK gives text as bytes. What is not UTF-8 is kept as `{"base64": ...}`."""
    if hasattr(value, "items"):  # the header and the properties are not real mappings
        return {_name(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if not isinstance(value, bytes | bytearray):
        return str(value) if isinstance(value, UUID | Decimal) else value
    if not isinstance(value, Undecodable):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return {"base64": base64.b64encode(value).decode()}


def _name(key: Any) -> str:
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


def _types_in(section: Mapping[Any, Any]) -> dict[str, str]:
    """Names the types that JSON lacks."""
    return {_name(key): kind for key, value in section.items() if (kind := _type_of(value))}


def _type_of(value: Any) -> str | None:
    if isinstance(value, UUID | Decimal | Timestamp):
        return type(value).__name__.lower()
    return next(
        (name for each, name in _DESCRIBED.items() if getattr(value, "descriptor", None) == each), None
    )


class BackupRecord(BaseModel):
    """The part of a line that is needed to send its message again. Older backups lack what has a default."""

    route: str = ""
    entity: str = ""
    sequence_number: int
    enqueued_at: datetime
    correlation_id: str
    dedupe_id: str | None = None
    body_type: AmqpMessageBodyType
    body: Any
    properties: dict[str, Any] | None
    application_properties: dict[str, Any] | None
    types: dict[str, dict[str, str]] = {}

    def message(self) -> AmqpAnnotatedMessage:
        """Raises ValueError if a value cannot be sent."""
        saved = self._section("properties")
        properties = {name: _property(name, saved.get(name)) for name in _KEPT_PROPERTIES}
        own = {name: _amqp_value(value) for name, value in self._section("application_properties").items()}
        # With no id of its own it was known by its place on the bus, which a copy would not have.
        place = f"{round(self.enqueued_at.timestamp() * 1000)}-{self.sequence_number}"
        if properties["message_id"] in (None, ""):
            properties["message_id"] = place
        if place == (self.dedupe_id or self.correlation_id):
            own[FIRST_PLACE] = place
        return AmqpAnnotatedMessage(
            properties=properties,
            application_properties={k: v for k, v in own.items() if k not in ADDED_BY_THE_BROKER},
            **{f"{self.body_type.value}_body": self._body()},
        )

    def _section(self, name: str) -> dict[str, Any]:
        values = dict(getattr(self, name) or {})
        for key, kind in self.types.get(name, {}).items():
            try:
                if values.get(key) is not None:
                    values[key] = _FROM_TEXT[kind](str(values[key]))
            except (KeyError, ValueError, ArithmeticError):
                raise ValueError(f"{name}.{key} is not a {kind}, as `types` says") from None
        return values

    def _body(self) -> Any:
        body = _amqp_value(self.body)
        if self.body_type is AmqpMessageBodyType.DATA:
            if not isinstance(body, str | bytearray):
                raise ValueError('body must be a string, which may hold JSON, or {"base64": ...}')
            return body.encode() if isinstance(body, str) else bytes(body)
        if self.body_type is AmqpMessageBodyType.SEQUENCE and not isinstance(body, list):
            raise ValueError("body must be a list, as its body_type is sequence")
        if isinstance(self.body, int) and body != self.body:
            raise ValueError("the SDK cannot send a body that is only a number of more than 32 bits")
        return body


def _property(name: str, value: Any) -> Any:
    if _is_base64(value):
        return bytes(_amqp_value(value))
    is_id = name in ("message_id", "correlation_id") and isinstance(value, int | UUID)
    if not (is_id or isinstance(value, str | None)):
        raise ValueError(f"properties.{name} must be a string")
    return value


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["base64"] and isinstance(value["base64"], str)


def _amqp_value(value: Any) -> Any:
    """The SDK would send `bytes` as text, and it refuses a number above 32 bits unless told its type."""
    if _is_base64(value):
        return bytearray(base64.b64decode(value["base64"], validate=True))
    if isinstance(value, dict) and not isinstance(value, _Typed):
        return {key: _amqp_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_amqp_value(item) for item in value]
    if isinstance(value, int) and not -(2**31) <= value < 2**31:
        return _Typed("LONG" if value < 2**63 else "ULONG", value)
    return value


class _Typed(dict[str, Any]):
    """A value together with its AMQP type, in the form that the SDK's encoder takes."""

    def __init__(self, amqp_type: str, value: Any) -> None:
        super().__init__(TYPE=amqp_type, VALUE=value)


def _described(descriptor: bytes, value: Any) -> _Typed:
    return _Typed("DESCRIBED", (_Typed("SYMBOL", descriptor), value))
