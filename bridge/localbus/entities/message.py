"""A message as its sender encoded it. The body is never decoded, so it goes out as it came in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import uuid4

from bridge.localbus.amqp.composite import unpack
from bridge.localbus.amqp.decoding import Reader, decode
from bridge.localbus.amqp.definitions import Header, Properties
from bridge.localbus.amqp.encoding import describe, encode
from bridge.localbus.amqp.values import DecodeError, Described, Encoded, Symbol, expect

# The codes of a message's sections.
HEADER, DELIVERY_ANNOTATIONS, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES = range(0x70, 0x75)
DATA, SEQUENCE, VALUE, FOOTER = range(0x75, 0x79)

LOCK_TOKEN, _DEAD_LETTER_SOURCE = Symbol("x-opt-lock-token"), Symbol("x-opt-deadletter-source")
# A received message that is sent again still carries these.
_STALE_ANNOTATIONS = ("x-opt-locked-until", LOCK_TOKEN, _DEAD_LETTER_SOURCE)


def sections(payload: bytes) -> Iterator[tuple[int, Encoded]]:
    reader = Reader(payload)
    while reader:
        code = expect(reader.descriptor(), int)
        if not HEADER <= code <= FOOTER:
            raise DecodeError("unknown message section")
        yield code, reader.skip()


def unbatch(payload: bytes) -> list[bytes]:
    """Each data section of a batch holds a whole message."""
    return [expect(decode(value), bytes) for code, value in sections(payload) if code == DATA]


@dataclass(frozen=True, slots=True)
class AmqpMessage:
    header: Header
    delivery_annotations: dict[Any, Encoded]
    annotations: dict[Any, Any]
    properties: bytes
    application_properties: dict[Any, Any]
    body: bytes
    message_id: Encoded
    session_id: str | None
    partition_key: str | None
    scheduled_for: float
    times_forwarded: int = 0

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        """A message that has no id is given one."""
        parts = list(sections(payload))
        found = dict(parts)

        def entries(code: int) -> dict[Any, Encoded]:
            return Reader(found[code]).entries() if code in found else {}

        def fields(code: int) -> object:
            return unpack(Described(code, decode(found[code]) if code in found else []))

        def fresh(code: int) -> dict[Any, Encoded]:
            return {key: value for key, value in entries(code).items() if key not in _STALE_ANNOTATIONS}

        annotations, properties = fresh(ANNOTATIONS), expect(fields(PROPERTIES), Properties)
        encoded_properties = Reader(found[PROPERTIES]).items() if PROPERTIES in found else []
        if properties.message_id is None:
            encoded_properties[:1] = [Encoded(encode(uuid4().hex))]
        key = annotations.get("x-opt-partition-key")
        schedule = annotations.get("x-opt-scheduled-enqueue-time")
        return cls(
            header=expect(fields(HEADER), Header),
            delivery_annotations=fresh(DELIVERY_ANNOTATIONS),
            annotations=annotations,
            properties=describe(PROPERTIES, encoded_properties),
            application_properties=entries(APPLICATION_PROPERTIES),
            body=b"".join(describe(code, value) for code, value in parts if code >= DATA),
            message_id=encoded_properties[0],
            session_id=properties.group_id,
            partition_key=properties.group_id or (key and expect(decode(key) or "", str)) or None,
            scheduled_for=expect(decode(schedule) or 0, int) / 1000 if schedule else 0,
        )

    def with_properties(self, added: dict[Any, Any]) -> Self:
        """Some clients send the names as symbols, and a property's name must be a string."""
        named = {str(expect(name, str)): value for name, value in added.items()}
        return replace(self, application_properties=self.application_properties | named)

    def forwarded_from(self, source: str) -> Self:
        annotations = self.annotations | {_DEAD_LETTER_SOURCE: source}
        return replace(self, annotations=annotations, times_forwarded=self.times_forwarded + 1)

    def encode(
        self, delivery_count: int, annotations: dict[Any, Any], delivery_annotations: dict[Any, Any]
    ) -> bytes:
        delivery_annotations = self.delivery_annotations | delivery_annotations
        sent, application = self.header, self.application_properties
        header = Header(
            durable=sent.durable, priority=sent.priority, ttl=sent.ttl, delivery_count=delivery_count
        )
        parts = [
            header.encode(),
            describe(DELIVERY_ANNOTATIONS, delivery_annotations) if delivery_annotations else b"",
            describe(ANNOTATIONS, self.annotations | annotations),
            self.properties,
            describe(APPLICATION_PROPERTIES, application) if application else b"",
            self.body,
        ]
        return b"".join(parts)
