"""An envelope is a producer's convention for where a message's type, payload and ids are.

Each class reads its envelope. Those that a destination can have also write it.
"""

import base64
import contextlib
import uuid
from enum import StrEnum
from typing import Any, NamedTuple

from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, UNREADABLE, Json, Malformed, field_at
from bridge.drain.domain.message import Message, as_id
from bridge.drain.domain.paths import find

_AMQP_PREFIXES = ("cloudEvents_", "cloudEvents:")
_OTHER_PREFIXES = ("ce-", "ce_")  # of CloudEvents' bindings for HTTP and Kafka, which Spring uses everywhere
_RAW_TYPES = "MT-MessageType"
_URN = "urn:message:"
_ACTIVITY = "MT-Activity-Id"


class EnvelopeName(StrEnum):
    NONE = "none"
    CLOUDEVENTS = "cloudevents"
    EVENTGRID = "eventgrid"
    MASSTRANSIT = "masstransit"
    NSERVICEBUS = "nservicebus"


class Contents(NamedTuple):
    """What goes into an envelope."""

    id: str  # 32 hexadecimal digits
    type: str
    payload: Any
    time: str  # ISO 8601
    source: str | None
    correlation_id: str | None
    trace: dict[str, str]  # W3C headers
    properties: dict[str, Any]


class Envelope:
    """A message with no envelope, and the base of the others. Whatever reads the body may raise Malformed.

    A name that is missing matches one in another case, except for ids and keys, which are stored and must
    never change. If even `type_name` is in another case, none can have been stored, so they match it too.
    """

    type_name: str | None = None  # of the attribute without which the message is not in this envelope
    payload_name: str | None = None
    content_type = "application/json"  # of a message that is written

    def __init__(self, message: Message, body_path: str | None) -> None:
        self.message, self.body_path = message, body_path
        self.item: Any = ABSENT  # of the `for_each` whose job is being made
        self._prefix = self._property_prefix()
        self._payload: Json | None = None
        self._keyed_payload: Json | None = None

    @classmethod
    def write(cls, contents: Contents) -> Any:
        """Returns the body, as a JSON value."""
        return contents.payload

    def body(self) -> Any:
        return self.message.json().value

    def types(self) -> list[str]:
        return [self.message.subject] if self.message.subject else []

    def types_to_match(self) -> list[str]:
        """Raises Malformed if the message is not in the envelope, where a `when` looks for its type."""
        return self.types()

    def subject(self) -> str:
        """The envelope's own, for a message that has no Subject."""
        return ""

    def payload_path(self) -> str | None:
        """None if the payload is the whole body."""
        return self.body_path or (self.payload_name if self._prefix is None else None)

    @property
    def payload(self) -> Json:
        if self._payload is None:
            keyed = self.keyed_payload
            self._payload = self._read_payload(exact=False) if keyed.value is ABSENT else keyed
        return self._payload

    @property
    def keyed_payload(self) -> Json:
        """The payload as ids and keys are made from it."""
        self._keyed_payload = self._keyed_payload or self._read_payload(exact=self._is_exact())
        return self._keyed_payload

    def own_id(self) -> str:
        return ""

    def id_scope(self) -> str:
        """What `own_id` is unique within, if it is not unique by itself."""
        return ""

    def correlation_id(self) -> str:
        return self.message.correlation_id

    def trace_context(self) -> tuple[Any, Any]:
        """The envelope's `traceparent` and `tracestate`."""
        return None, None

    def _property_prefix(self) -> str | None:
        """What the names of the attributes begin with, if they are properties and not fields of the body."""
        return None

    def _read_payload(self, *, exact: bool) -> Json:
        if not (path := self.payload_path()):
            return self.message.json()
        value = self._field(path, exact=exact)
        if bodies.is_encoded_object(value):
            with contextlib.suppress(*UNREADABLE):  # then it is text that begins with a brace
                return bodies.parse(value)
        return Json(value)

    def _is_exact(self) -> bool:
        return not self.type_name or self._attribute(self.type_name, exact=True) is not ABSENT

    def _id(self, name: str) -> str:
        return as_id(self._attribute(name, exact=self._is_exact()))

    def _attribute(self, name: str, *, exact: bool = False) -> Any:
        if self._prefix is None:
            return self._field(name, exact=exact)
        return (self.message.exact_property if exact else self.message.property_named)(self._prefix + name)

    def _field(self, path: str, *, exact: bool = False) -> Any:
        body = bodies.as_object(self.body(), "the body")
        return field_at(body, path) if exact else find(body, path, "body")

    def _has_property(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.message.property_names())

    def _field_if_readable(self, name: str) -> Any:
        try:
            return find(self.message.json().value, name, "body")
        except Malformed:
            return ABSENT

    def _required(self, name: str, value: Any) -> str:
        if not (text := as_id(value)):
            raise Malformed(f"the message has no {name!r}, which the {type(self).__name__} envelope needs")
        return text


class _Event(Envelope):
    """What CloudEvents and Event Grid's own schema have in common."""

    type_name: str
    payload_name: str = "data"

    def body(self) -> Any:
        """Event Grid gives a webhook its events in an array, and a forwarder may keep that."""
        body = super().body()
        return body[0] if self._prefix is None and isinstance(body, list) and len(body) == 1 else body

    def types(self) -> list[str]:
        return [self._required(self.type_name, self._attribute(self.type_name))]

    def subject(self) -> str:
        if not (subject := as_id(self._attribute("subject"))):
            self.types()  # raises if this is no event, which differs from an event without a subject
        return subject


class CloudEvents(_Event):
    """In structured mode the body is the event. In binary mode its attributes are application properties."""

    type_name = "type"
    content_type = "application/cloudevents+json; charset=utf-8"

    @classmethod
    def write(cls, contents: Contents) -> Any:
        return {
            "specversion": "1.0",
            "id": contents.id,
            "source": contents.source,
            cls.type_name: contents.type,
            "time": contents.time,
            **contents.trace,
            "datacontenttype": Envelope.content_type,
            cls.payload_name: contents.payload,
        }

    def own_id(self) -> str:
        return self._id("id") if self.id_scope() else ""

    def id_scope(self) -> str:
        return self._id("source")

    def trace_context(self) -> tuple[Any, Any]:
        return self._attribute("traceparent"), self._attribute("tracestate")

    def _property_prefix(self) -> str | None:
        if self.message.content_type.lower().startswith("application/cloudevents"):
            return None
        for prefix in _AMQP_PREFIXES:
            if f"{prefix}type".encode() in self.message.properties:
                return prefix
        # A forwarder may copy the headers of another transport onto a structured event.
        for prefix in (*_AMQP_PREFIXES, *_OTHER_PREFIXES):
            if self._has_property(f"{prefix}type") and self._field_if_readable("specversion") is ABSENT:
                return prefix
        return None

    def _read_payload(self, *, exact: bool) -> Json:
        if self._prefix or self.body_path:
            return super()._read_payload(exact=exact)
        if not isinstance(encoded := self._field("data_base64", exact=exact), str):
            is_json = "json" in (as_id(self._field("datacontenttype", exact=exact)).lower() or "json")
            return super()._read_payload(exact=exact) if is_json else Json(self._field("data", exact=exact))
        try:
            return bodies.parse(bodies.decoded(base64.b64decode(encoded)))
        except UNREADABLE:
            raise Malformed("'data_base64' is not JSON in base64; {body.data_base64} passes it on") from None


class EventGrid(_Event):
    type_name = "eventType"

    def own_id(self) -> str:
        return self._id("id")


class MassTransit(Envelope):
    """In raw JSON the body is the payload, and the rest is in application properties."""

    type_name = "messageType"
    payload_name = "message"
    content_type = "application/vnd.masstransit+json"

    @classmethod
    def write(cls, contents: Contents) -> Any:
        """MassTransit refuses an id that is not a GUID. It gives consumers `headers`, and not properties."""
        correlation = {}
        with contextlib.suppress(ValueError):
            correlation = {"correlationId": str(uuid.UUID(contents.correlation_id or ""))}
        activity = {_ACTIVITY: parent} if (parent := contents.trace.get("traceparent")) else {}
        return {
            "messageId": str(uuid.UUID(contents.id)),
            **correlation,
            cls.type_name: [_URN + contents.type.removeprefix(_URN)],
            cls.payload_name: contents.payload,
            "sentTime": contents.time,
            "headers": contents.properties | activity,
        }

    def types(self) -> list[str]:
        if self._prefix is None:
            given = self._field(self.type_name)
        else:
            given = [urn.strip() for urn in as_id(self._attribute(_RAW_TYPES)).split(";") if urn.strip()]
        urns = given if given and isinstance(given, list) else [given]
        return [self._required(self.type_name, urn).removeprefix(_URN) for urn in urns]

    def own_id(self) -> str:
        return self._id("messageId")

    def correlation_id(self) -> str:
        """MassTransit gives the bus its id without the dashes with which the producer knows it."""
        own, on_bus = as_id(self._attribute("correlationId")), self.message.correlation_id
        return own if on_bus.lower() in ("", own.replace("-", "").lower()) else on_bus

    def trace_context(self) -> tuple[Any, Any]:
        if self._prefix is not None or not isinstance(headers := self._field("headers"), dict):
            return None, None
        names = (_ACTIVITY, "traceparent", "Diagnostic-Id")
        parents = (as_id(find(headers, name, "headers")) for name in names)
        return next(filter(None, parents), None), find(headers, "tracestate", "headers")

    def _property_prefix(self) -> str | None:
        if not self._has_property(_RAW_TYPES) or "masstransit" in self.message.content_type.lower():
            return None
        return None if isinstance(self._field_if_readable(self.type_name), list) else ""


class NServiceBus(Envelope):
    def types(self) -> list[str]:
        names = as_id(self._attribute("EnclosedMessageTypes")).split(";")
        return [_without_assembly(name).strip() for name in names if name.strip()]

    def types_to_match(self) -> list[str]:
        return self.types() or [self._required("NServiceBus.EnclosedMessageTypes", None)]

    def own_id(self) -> str:
        return self._id("MessageId")

    def correlation_id(self) -> str:
        return self.message.correlation_id or as_id(self._attribute("CorrelationId"))

    def _property_prefix(self) -> str:
        return "NServiceBus."


def _without_assembly(name: str) -> str:
    """The arguments of a generic type are in brackets, and have commas of their own."""
    end = name.rfind("]") + 1
    return name[:end] + name[end:].partition(",")[0]


ENVELOPES: dict[EnvelopeName, type[Envelope]] = {
    EnvelopeName.NONE: Envelope,
    EnvelopeName.CLOUDEVENTS: CloudEvents,
    EnvelopeName.EVENTGRID: EventGrid,
    EnvelopeName.MASSTRANSIT: MassTransit,
    EnvelopeName.NSERVICEBUS: NServiceBus,
}
