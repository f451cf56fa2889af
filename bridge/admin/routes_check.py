"""Shows what a route would make of a sample message, for `sbridge routes check`. Nothing is sent."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

from bridge.drain.domain.message import Message
from bridge.drain.settings import BridgeSettings


@dataclass(frozen=True)
class Trial:
    rule: int | None  # the rule that matches, counted from 1
    ignored: bool
    request: str | None  # the body of the POST, if there would be one
    reason: str | None  # of the dead letter, if there would be one
    description: str | None
    # The message's fields that the headers use. Whole headers are not shown, since they may hold secrets.
    header_fields: dict[str, str] = field(default_factory=dict)


def try_message(
    settings: BridgeSettings, body: bytes, subject: str | None, properties: Mapping[str, str]
) -> Trial:
    message = Message(
        body,
        {name.encode(): value for name, value in properties.items()},
        subject=subject or "",
        message_id=str(uuid.uuid4()),
        session_id="sample" if settings.sessions else "",
        content_type="application/json",
        enqueued_ms=round(time.time() * 1000),
    )
    request = settings.mapper.request(message, settings.scope)
    return Trial(
        rule=None if request.rule is None else request.rule + 1,
        ignored=request.ignored,
        request=request.content.decode() or None,
        reason=request.dead_letter_reason if request.problem else None,
        description=request.problem,
        header_fields=request.header_fields,
    )
