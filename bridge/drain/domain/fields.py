"""A field is a named part of a message, which a rule can match and a template can use."""

import base64
from datetime import UTC, datetime
from typing import Any

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, UNREADABLE, Malformed, field_at
from bridge.drain.domain.envelopes import Envelope
from bridge.drain.domain.message import as_id
from bridge.drain.domain.paths import Unreachable, find
from bridge.drain.domain.properties import plain_number
from bridge.drain.domain.template import Placeholder, split_field


def value_of(field: str, envelope: Envelope) -> Any:
    """Returns a JSON value, or ABSENT if the field is missing. Raises Malformed if it cannot look."""
    message, (source, name) = envelope.message, split_field(field)
    match source:
        case "payload" | "body":
            whole = envelope.payload.value if source == "payload" else envelope.body()
            return find(whole, name, source) if name else whole
        case "item":
            return find(envelope.item, name, source) if name else envelope.item
        case "property":
            return message.property_named(name)
        case "subject":
            return message.subject or envelope.subject() or ABSENT
        case "type":
            return next(iter(envelope.types()), ABSENT)
        case "text":
            return bodies.decoded(message.data())
        case "base64":
            return base64.b64encode(message.data()).decode()
        case "enqueued_at":
            at = datetime.fromtimestamp(message.enqueued_ms / 1000, UTC)
            return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return getattr(message, source) or ABSENT


def exact_value_of(field: str, envelope: Envelope) -> Any:
    """Ids and digests are stored, so they read a field in this way, which must never change.

    Case matters, a path enters no array, a time is a number, and `subject` is only the message's.
    """
    source, _, name = field.partition(".")
    match source:
        case "payload":
            return field_at(envelope.keyed_payload.value, name)
        case "body":
            return field_at(envelope.body(), name)
        case "property":
            value = envelope.message.exact_property(name)
            if isinstance(value, int | float):
                return plain_number(value)
            return value if value is ABSENT else as_id(value)
    return getattr(envelope.message, source, None) or ABSENT


def text_of(value: Any) -> str | None:
    """A string is its own text, null has none, and any other value is written as JSON."""
    if value is None or value is ABSENT:
        return None
    return value if isinstance(value, str) else exact_json.dumps(value).decode()


def placeholder_value(placeholder: Placeholder, envelope: Envelope) -> Any:
    try:
        value = value_of(placeholder.field, envelope)
    except (Malformed, *UNREADABLE) as error:
        if placeholder.optional and isinstance(error, Unreachable):
            return None
        cause = bodies.malformed(error)
        raise Malformed(f"the field {placeholder.field!r} cannot be read: {cause}") from None
    if value is ABSENT and not placeholder.optional:
        raise Malformed(f"the message has no field {placeholder.field!r}")
    return None if value is ABSENT else value


def placeholder_text(placeholder: Placeholder, envelope: Envelope) -> str | None:
    text = text_of(placeholder_value(placeholder, envelope))
    if text is None and not placeholder.optional:
        raise Malformed(f"the field {placeholder.field!r} is null, so it cannot be part of a text")
    return text
