"""A message as its sender encoded it. The body is never decoded, so it goes out as it came in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from bridge.localbus.amqp.composite import unpack
from bridge.localbus.amqp.decoding import Reader, decode
from bridge.localbus.amqp.definitions import Header, Properties
from bridge.localbus.amqp.encoding import describe
from bridge.localbus.amqp.values import DecodeError, Described, Encoded, expect

# The codes of a message's sections.
HEADER, DELIVERY_ANNOTATIONS, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES = range(0x70, 0x75)
DATA, SEQUENCE, VALUE, FOOTER = range(0x75, 0x79)

# A received message that is sent again still carries these.
_STALE_ANNOTATIONS = ("x-opt-locked-until", "x-opt-deadletter-source")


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
class Message:
    header: Header
    annotations: dict[Any, Encoded]
    properties: bytes
    application_properties: dict[Any, Any]
    body: bytes
    session_id: str | None
    scheduled_for: float

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        parts = list(sections(payload))
        found = dict(parts)

        def entries(code: int) -> dict[Any, Encoded]:
            return Reader(found[code]).entries() if code in found else {}

        def fields(code: int) -> object:
            return unpack(Described(code, decode(found[code]) if code in found else []))

        annotations = {
            key: value for key, value in entries(ANNOTATIONS).items() if key not in _STALE_ANNOTATIONS
        }
        schedule = annotations.get("x-opt-scheduled-enqueue-time")
        return cls(
            header=expect(fields(HEADER), Header),
            annotations=annotations,
            properties=describe(PROPERTIES, found[PROPERTIES]) if PROPERTIES in found else b"",
            application_properties=entries(APPLICATION_PROPERTIES),
            body=b"".join(describe(code, value) for code, value in parts if code >= DATA),
            session_id=expect(fields(PROPERTIES), Properties).group_id,
            scheduled_for=expect(decode(schedule) or 0, int) / 1000 if schedule else 0,
        )

    def with_properties(self, added: dict[str, Any]) -> Self:
        return replace(self, application_properties=self.application_properties | added)

    def encode(self, delivery_count: int, annotations: dict[Any, Any]) -> bytes:
        sent, application = self.header, self.application_properties
        header = Header(
            durable=sent.durable, priority=sent.priority, ttl=sent.ttl, delivery_count=delivery_count
        )
        parts = [
            header.encode(),
            describe(ANNOTATIONS, self.annotations | annotations),
            self.properties,
            describe(APPLICATION_PROPERTIES, application) if application else b"",
            self.body,
        ]
        return b"".join(parts)
