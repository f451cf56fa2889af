"""A message as plain values. Its body is unpacked and parsed at most once, and only if it is needed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, UNREADABLE, Json, Malformed
from bridge.drain.domain.paths import spelling_of
from bridge.drain.domain.properties import json_value
from bridge.exact_json import Number

T = TypeVar("T")

_NOT_IDS = (dict, list, bool)
_ADDED_TO_DEAD_LETTERS = (b"DeadLetterReason", b"DeadLetterErrorDescription")


@dataclass(slots=True)
class Message:
    """A text that the message lacks is empty."""

    content: bytes | Malformed = field(repr=False)  # as sent, or why the body has no form as bytes
    properties: Mapping[bytes, Any] = field(default_factory=dict, repr=False)
    subject: str = ""
    message_id: str = ""
    correlation_id: str = ""
    session_id: str = ""
    content_type: str = ""
    content_encoding: str = ""
    enqueued_ms: int = 0
    sequence_number: int = 0
    deliveries: int = 0  # before this one
    loads: Callable[[str], Any] = exact_json.loads_verbatim
    # Not `cached_property`: in Python 3.11 its lock would make every message wait for one large body.
    _data: bytes | Malformed | None = field(default=None, init=False, repr=False)
    _json: Json | Malformed | None = field(default=None, init=False, repr=False)

    def property_named(self, name: str) -> Any:
        """Returns the application property as a JSON value, or ABSENT. A missing name may differ in case."""
        value = self.decoded_property(name)
        return value if value is ABSENT else json_value(value)

    def decoded_property(self, name: str) -> Any:
        if name.encode() not in self.properties:
            name = spelling_of(name, self.property_names())
        return self.exact_property(name)

    def exact_property(self, name: str) -> Any:
        """Returns the application property of exactly this name as it was decoded, or ABSENT."""
        value = self.properties.get(name.encode())
        return ABSENT if value is None else value

    def property_names(self) -> list[str]:
        return [each.decode(errors="replace") for each in self.properties if isinstance(each, bytes)]

    def data(self) -> bytes:
        if self._data is None:
            try:
                self._data = bodies.unpacked(_unless_malformed(self.content), self.content_encoding)
            except Malformed as error:
                self._data = Malformed(*error.args)
        return _unless_malformed(self._data)

    def json(self) -> Json:
        if self._json is None:
            try:
                self._json = bodies.parse(bodies.decoded(self.data()), self.loads)
            except (Malformed, *UNREADABLE) as error:
                self._json = Malformed(*bodies.malformed(error).args)
        return _unless_malformed(self._json)

    def digest(self) -> str | None:
        """Identifies what the producer sent, whatever the route's settings are."""
        if isinstance(self.content, Malformed):
            return None
        properties = [each for each in self.properties.items() if each[0] not in _ADDED_TO_DEAD_LETTERS]
        beside = (self.subject, self.correlation_id, self.session_id, self.content_type, properties)
        return bodies.digest_of(ascii(beside).encode() + self.content)


def as_id(value: Any) -> str:
    """Returns the value as text, or an empty string if it cannot be an id."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if value is None or value is ABSENT or isinstance(value, _NOT_IDS):
        return ""
    return str(exact_json.comparable(value) if isinstance(value, Number) else value)


def _unless_malformed(value: T | Malformed) -> T:
    # A stored error is copied, because its traceback would keep a large body in memory.
    if isinstance(value, Malformed):
        raise Malformed(*value.args)
    return value
