"""What operators see of a message on the bus: its ids, its age and why it was dead-lettered, but no body."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from azure.servicebus import ServiceBusMessageState
from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.place import Place
from bridge.drain.bus.message import property_of, read_request
from bridge.drain.domain.request import shown
from bridge.drain.settings import RequestSettings

BURST_PROPERTY = "sbridge-burst"

_GUID = re.compile(r"(?i)([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})")


@dataclass(frozen=True, slots=True)
class MessageSummary:
    sequence_number: int
    message_id: str | None
    correlation_id: str  # what its job and events would carry
    enqueued_at: datetime
    delivery_count: int
    reason: str
    description: str | None
    burst: str | None  # the tag of the burst that sent it
    dedupe_id: str | None = None  # unless it is the correlation id
    type: str | None = None
    due_at: datetime | None = None  # only while it is scheduled
    expired_at: datetime | None = None  # only if that has passed, and it is not a dead letter

    @classmethod
    def of(cls, message: Message, settings: RequestSettings) -> Self:
        request = read_request(message, "", settings)
        scheduled = message.state == ServiceBusMessageState.SCHEDULED
        reason, expires = text_property(message, "DeadLetterReason"), message.expires_at_utc
        expired = expires and expires <= datetime.now(UTC) and not (scheduled or reason)
        return cls(
            sequence_number=request.sequence_number,
            message_id=request.message_id,
            correlation_id=request.correlation,
            enqueued_at=Place.of(message).enqueued_at,
            delivery_count=message.delivery_count or 0,
            reason=reason or "(none)",
            description=text_property(message, "DeadLetterErrorDescription"),
            burst=text_property(message, BURST_PROPERTY),
            dedupe_id=request.dedupe_id,
            type=request.type,
            due_at=message.scheduled_enqueue_time_utc if scheduled else None,
            expired_at=expires if expired else None,
        )

    @property
    def place(self) -> Place:
        return Place(self.sequence_number, self.enqueued_at)

    def has_id(self, ids: Collection[str]) -> bool:
        return any(own in ids for own in (self.message_id, self.correlation_id, self.dedupe_id, self.burst))


def id_variants(*ids: str) -> set[str]:
    """The spellings of the ids, in the form in which the ledger and a summary hold them."""
    return {shown(form) for typed in ids for form in spellings_of(typed)}


def spellings_of(typed: str) -> set[str]:
    """Pasting can add spaces around an id, and .NET writes a GUID both with and without its dashes."""
    guid = _GUID.fullmatch(typed.strip())
    return {typed, typed.strip(), *(dash.join(guid.groups()) for dash in ("-", "") if guid)}


def text_property(message: Message, name: str) -> str | None:
    value = property_of(message, name)
    return value.decode(errors="replace") if isinstance(value, bytes) else None
