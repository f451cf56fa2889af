"""An envelope is a producer's convention for where a message's type, payload and ids are."""

import base64
import contextlib
from enum import StrEnum
from typing import Any

from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, UNREADABLE, Json, Malformed, field_at
from bridge.drain.domain.message import Message, as_id


class EnvelopeName(StrEnum):
    NONE = "none"
    CLOUDEVENTS = "cloudevents"
    EVENTGRID = "eventgrid"
    MASSTRANSIT = "masstransit"
    NSERVICEBUS = "nservicebus"


class Envelope:
    """A message with no envelope, and the base of the others. Whatever reads the body may raise Malformed."""

    payload_field: str | None = None

    def __init__(self, message: Message, body_path: str | None) -> None:
        self.message, self.body_path = message, body_path
        self._payload: Json | None = None

    def body(self) -> Any:
        return self.message.json().value

    def types(self) -> list[str]:
        return [self.message.subject] if self.message.subject else []

    def payload_path(self) -> str | None:
        """None if the payload is the whole body."""
        return self.body_path or self.payload_field

    @property
    def payload(self) -> Json:
        self._payload = self._payload or self._read_payload()
        return self._payload

    def own_id(self) -> str:
        return ""

    def id_scope(self) -> str:
        """What `own_id` is unique within, if it is not unique by itself."""
        return ""

    def correlation_id(self) -> str:
        return ""

    def trace_context(self) -> tuple[Any, Any]:
        """The envelope's `traceparent` and `tracestate`."""
        return None, None

    def _read_payload(self) -> Json:
        if not (path := self.payload_path()):
            return self.message.json()
        value = field_at(bodies.as_object(self.body(), "the body"), path)
        if bodies.is_encoded_object(value):
            with contextlib.suppress(*UNREADABLE):  # then it is text that begins with a brace
                return bodies.parse(value)
        return Json(value)

    def _field(self, name: str) -> Any:
        return bodies.as_object(self.body(), "the body").get(name, ABSENT)

    def _required(self, name: str, value: Any) -> str:
        if not (text := as_id(value)):
            raise Malformed(f"the message has no {name!r}, which the {type(self).__name__} envelope needs")
        return text


class CloudEvents(Envelope):
    """In structured mode the body is the event. In binary mode its attributes are application properties."""

    def types(self) -> list[str]:
        return [self._required("type", self._attribute("type"))]

    def payload_path(self) -> str | None:
        return self.body_path or (None if self._prefix else "data")

    def own_id(self) -> str:
        return as_id(self._attribute("id")) if self.id_scope() else ""

    def id_scope(self) -> str:
        return as_id(self._attribute("source"))

    def trace_context(self) -> tuple[Any, Any]:
        return self._attribute("traceparent"), self._attribute("tracestate")

    def _read_payload(self) -> Json:
        if self._prefix or self.body_path:
            return super()._read_payload()
        if not isinstance(encoded := self._field("data_base64"), str):
            is_json = "json" in (as_id(self._field("datacontenttype")).lower() or "json")
            return super()._read_payload() if is_json else Json(self._field("data"))
        try:
            return bodies.parse(bodies.decoded(base64.b64decode(encoded)))
        except UNREADABLE:
            raise Malformed("'data_base64' is not JSON in base64; {body.data_base64} passes it on") from None

    @property
    def _prefix(self) -> str | None:
        """Of the attributes' names, in binary mode. The AMQP binding allows two."""
        if self.message.content_type.lower().startswith("application/cloudevents"):
            return None
        prefixes = ("cloudEvents_", "cloudEvents:")
        return next((each for each in prefixes if f"{each}type".encode() in self.message.properties), None)

    def _attribute(self, name: str) -> Any:
        return self.message.property_named(self._prefix + name) if self._prefix else self._field(name)


class EventGrid(Envelope):
    payload_field = "data"

    def body(self) -> Any:
        """Event Grid gives a webhook its events in an array, and a forwarder may keep that."""
        body = super().body()
        return body[0] if isinstance(body, list) and len(body) == 1 else body

    def types(self) -> list[str]:
        return [self._required("eventType", self._field("eventType"))]

    def own_id(self) -> str:
        return as_id(self._field("id"))


class MassTransit(Envelope):
    payload_field = "message"

    def types(self) -> list[str]:
        given = self._field("messageType")
        urns = given if given and isinstance(given, list) else [given]
        return [self._required("messageType", urn).removeprefix("urn:message:") for urn in urns]

    def own_id(self) -> str:
        return as_id(self._field("messageId"))

    def correlation_id(self) -> str:
        return as_id(self._field("correlationId"))

    def trace_context(self) -> tuple[Any, Any]:
        headers = self._field("headers")
        names = ("MT-Activity-Id", "traceparent", "Diagnostic-Id")
        parents = (as_id(field_at(headers, name)) for name in names)
        return next(filter(None, parents), None), field_at(headers, "tracestate")


class NServiceBus(Envelope):
    def types(self) -> list[str]:
        names = self._header("EnclosedMessageTypes").split(";")
        return [_without_assembly(name).strip() for name in names if name.strip()]

    def own_id(self) -> str:
        return self._header("MessageId")

    def correlation_id(self) -> str:
        return self._header("CorrelationId")

    def _header(self, name: str) -> str:
        return as_id(self.message.property_named(f"NServiceBus.{name}"))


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
