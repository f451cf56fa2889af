"""Counts waiting messages and dead letters: exactly with Manage rights, and otherwise by peeking."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from azure.servicebus import ServiceBusMessageState

from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.bus.entity_properties import PropertiesUnavailable, read_entity_properties
from bridge.drain.bus.message import size_of
from bridge.drain.bus.peeker import PARTITIONS_HIDE, SESSIONS_HIDE, Peeker
from bridge.errors import BridgeError

# A Standard namespace allows 1,000 operations a second, and each peeked message is one.
MOST_PEEKED = 1000
_MOST_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class MessageCount:
    messages: int | None = None
    exact: bool = False
    oldest_at: datetime | None = None
    note: str | None = None  # why something is unknown, or not exact
    failed: bool = False
    forwarded: bool = False


async def count_messages(bus: Bus, enough: int = MOST_PEEKED) -> tuple[MessageCount, MessageCount]:
    """Returns the counts of the backlog and of the dead letters. Peeking stops once it has found `enough`."""
    try:
        entity = await read_entity_properties(bus)
    except PropertiesUnavailable as unavailable:
        backlog, dead = await asyncio.gather(
            count_backlog(bus, enough), _count(bus, enough, dead_letters=True)
        )
        return _with_cause(backlog, unavailable), _with_cause(dead, unavailable)
    head = await count_backlog(bus, enough=1) if entity.active else MessageCount()
    dead = MessageCount(entity.dead_letters, exact=True)
    if entity.forwards_dead_letters_to:
        where = f"{bus.settings.entity} forwards its dead letters to {entity.forwards_dead_letters_to}"
        dead = MessageCount(note=where, forwarded=True)
    note = head.note if head.failed or not head.oldest_at else None
    return replace(head, messages=entity.active, exact=True, note=note), dead


async def count_backlog(bus: Bus, enough: int = MOST_PEEKED) -> MessageCount:
    return MessageCount(note=SESSIONS_HIDE) if bus.settings.sessions else await _count(bus, enough)


async def _count(bus: Bus, enough: int, *, dead_letters: bool = False) -> MessageCount:
    found = peeked = size = 0
    oldest_at = None
    try:
        async with Peeker(bus, dead_letters=dead_letters) as peeker:
            async for message in peeker.messages():
                if found >= enough or peeked >= MOST_PEEKED or size >= _MOST_BYTES:
                    return MessageCount(found or None, False, oldest_at)
                peeked, size = peeked + 1, size + size_of(message)
                if dead_letters or message.state == ServiceBusMessageState.ACTIVE:
                    found, oldest_at = found + 1, _earliest(oldest_at, message.enqueued_time_utc)
    except Forwarded as error:
        return MessageCount(note=str(error), forwarded=True)
    except BridgeError as error:
        return MessageCount(note=str(error), failed=True)
    if peeker.partitioned:
        return MessageCount(found or None, False, oldest_at, PARTITIONS_HIDE)
    return MessageCount(found, True, oldest_at)


def _earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def _with_cause(count: MessageCount, unavailable: PropertiesUnavailable) -> MessageCount:
    if count.exact or count.failed or count.forwarded:
        return count
    cause = count.note or f"peeking stops at {MOST_PEEKED:,} messages or {_MOST_BYTES >> 20} MiB"
    return replace(count, note=f"{cause}, and an exact count {unavailable}")
