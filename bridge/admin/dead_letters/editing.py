"""Gives a dead letter another body, and keeps the ids by which it is known."""

from dataclasses import replace
from typing import Any, cast

from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.amqp import AmqpMessageBodyType

from bridge.drain.bus.message import read_request
from bridge.drain.domain.request import Request, idempotency_key
from bridge.drain.settings import BridgeSettings


class _EditedMessage:
    """The original in all but its body, which the SDK lets nobody change."""

    body_type = AmqpMessageBodyType.DATA

    def __init__(self, original: Message, body: bytes) -> None:
        self._original, self.body = original, [body]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def with_body(message: Message, body: bytes) -> Message:
    return cast("Message", _EditedMessage(message, body))


def edited_request(message: Message, body: bytes, settings: BridgeSettings) -> Request:
    """It has the original's correlation and dedupe id, even if the edit changes the field that gave them."""
    original, edited, bodiless = (
        read_request(each, settings.scope, settings)
        for each in (message, with_body(message, body), with_body(message, b""))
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
