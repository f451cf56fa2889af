"""Gives a dead letter another body, and keeps the ids by which it is known."""

from dataclasses import replace

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.drain.bus.message import as_plain_values
from bridge.drain.domain.request import Request, idempotency_key
from bridge.drain.settings import BridgeSettings


def edited_request(message: Message, body: bytes, settings: BridgeSettings) -> Request:
    """It has the original's correlation and dedupe id, even if the edit changes the field that gave them."""
    plain = as_plain_values(message)
    original, edited, bodiless = (
        settings.mapper.request(replace(plain, content=each), settings.scope)
        for each in (plain.content, body, b"")
    )
    # If only the new body has the id, it deduplicates too, or the producer's resend would make a second job.
    known_as = edited if original.id == bodiless.id else original
    dedupe_id = known_as.dedupe_id
    if known_as.correlation != original.correlation:
        dedupe_id = dedupe_id or known_as.correlation
    key = idempotency_key(known_as.id, edited.fingerprint)
    return replace(
        edited,
        id=known_as.id,
        correlation=original.correlation,
        dedupe_id=dedupe_id,
        other_ids=known_as.other_ids,
        key=key,
        content=edited.content.replace(edited.key.encode(), key.encode()) if edited.postable else b"",
    )
