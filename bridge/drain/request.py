"""What a message asks for: its correlation, and the POST that stands for it."""

import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from azure.servicebus import ServiceBusMessageState, ServiceBusReceivedMessage

from bridge.drain.body import ABSENT, Body, Malformed, field_at, fingerprint, read_body, with_fields
from bridge.drain.settings import RequestSettings

# Body fields that stand in for headers when many requests share a POST.
BULK_FIELDS = frozenset({"idempotency_key", "job_order", "correlation_id"})

_LONGEST_ID = 512
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")


@dataclass(frozen=True, slots=True)
class Request:
    id: str  # stands for the scope and the exact correlation in the ledger
    correlation: str  # as shown: see `shown`
    message_id: str | None  # as shown
    enqueued_ms: int
    sequence_number: int
    problem: str | None = None  # why it is malformed; the fields below are then empty
    fingerprint: str = ""
    subject: str = ""  # a digest of the message's Subject, or empty if it has none
    key: str = ""
    content: bytes = field(default=b"", repr=False)
    own_fields: frozenset[str] = frozenset()  # those of BULK_FIELDS that the content has
    trace_headers: dict[str, str] = field(default_factory=dict)
    redelivered: bool = False

    @property
    def order(self) -> str:
        """Tells this message from every other, and sorts it among them."""
        return f"{self.enqueued_ms}-{self.sequence_number}"


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def ledger_id(scope: str, correlation: str) -> str:
    return key_of(scope, correlation)


def shown(text: str) -> str:
    """An id in a form that any database, header or log can hold. Ids are compared before this."""
    return text[:_LONGEST_ID].encode(errors="backslashreplace").decode().replace("\0", "\\x00")[:_LONGEST_ID]


def number_of(message: ServiceBusReceivedMessage) -> int:
    return message.sequence_number or 0


def deliverable(message: ServiceBusReceivedMessage) -> bool:
    expires = message.expires_at_utc
    return message.state == ServiceBusMessageState.ACTIVE and not (expires and expires <= datetime.now(UTC))


def read_request(message: ServiceBusReceivedMessage, scope: str, settings: RequestSettings) -> Request:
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

    digest = fingerprint(body.job, settings.fingerprint_ignore)
    subject = _as_text(_lookup("subject", message, body))
    key = key_of(identity + digest)  # targets remember keys, so what goes into one must never change
    name = settings.idempotency_field
    added = {name: key} if name and body.job.get(name) is None else {}
    return Request(
        *envelope,
        fingerprint=digest,
        subject=subject and key_of(subject),
        key=key,
        content=with_fields(body.content, added),
        own_fields=frozenset(each for each in BULK_FIELDS if body.job.get(each) is not None or each in added),
        trace_headers=_trace_headers(message),
        redelivered=bool(message.delivery_count),
    )


def _lookup(source: str, message: ServiceBusReceivedMessage, body: Body | None) -> Any:
    where, _, name = source.partition(".")
    if where == "property":
        return property_of(message, name)
    if where != "body":
        return getattr(message.raw_amqp_message.properties, where, None)
    if body is None:
        return None
    value = field_at(body.whole, name)
    return field_at(body.job, name) if value is ABSENT else value


def property_of(message: ServiceBusReceivedMessage, name: str) -> Any:
    properties = message.application_properties
    return properties.get(name.encode()) if isinstance(properties, dict) else None


def _as_text(value: Any) -> str:
    """Empty for what cannot be an id."""
    if value is None or value is ABSENT or isinstance(value, dict | list | bool):
        return ""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _trace_headers(message: ServiceBusReceivedMessage) -> dict[str, str]:
    parent = _as_text(property_of(message, "traceparent") or property_of(message, "Diagnostic-Id")).strip()
    if not _TRACEPARENT.fullmatch(parent):
        return {}
    state = _as_text(property_of(message, "tracestate")).strip()
    return {"traceparent": parent} | ({"tracestate": state} if _TRACESTATE.fullmatch(state) else {})
