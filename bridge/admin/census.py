"""How many messages wait and how many are dead: exactly with Manage, and by peeking without."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from azure.servicebus import ServiceBusMessageState

from bridge.admin.entity import Undescribed, describe
from bridge.admin.peeking import SESSIONS_HIDE, Peeker
from bridge.drain.body import size_of
from bridge.drain.bus.client import Bus
from bridge.errors import BridgeError

# A Standard namespace allows 1,000 operations a second, and each peeked message is one.
MOST_PEEKED = 1000
_MOST_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Count:
    messages: int | None = None
    exact: bool = False
    oldest_at: datetime | None = None
    note: str | None = None  # why something is unknown, or not exact
    failed: bool = False


async def take_census(bus: Bus) -> tuple[Count, Count]:
    """The backlog, and the dead letters."""
    try:
        entity = await describe(bus)
    except Undescribed as lack:
        backlog, dead = await asyncio.gather(count_backlog(bus), _count(bus, MOST_PEEKED, dead_letters=True))
        return _explained(backlog, lack), _explained(dead, lack)
    head = await count_backlog(bus, enough=1) if entity.active else Count()
    return replace(head, messages=entity.active, exact=True), Count(entity.dead_letters, exact=True)


async def count_backlog(bus: Bus, enough: int = MOST_PEEKED) -> Count:
    return Count(note=SESSIONS_HIDE) if bus.settings.sessions else await _count(bus, enough)


async def _count(bus: Bus, enough: int, *, dead_letters: bool = False) -> Count:
    found = peeked = size = 0
    oldest_at = None
    try:
        async with Peeker(bus, dead_letters=dead_letters) as peeker:
            async for message in peeker.messages():
                if found >= enough or peeked >= MOST_PEEKED or size >= _MOST_BYTES:
                    return Count(found or None, False, oldest_at)
                peeked, size = peeked + 1, size + size_of(message)
                if dead_letters or message.state == ServiceBusMessageState.ACTIVE:
                    found, oldest_at = found + 1, oldest_at or message.enqueued_time_utc
    except BridgeError as error:
        return Count(note=str(error), failed=True)
    return Count(found, True, oldest_at)


def _explained(count: Count, lack: Undescribed) -> Count:
    if count.exact or count.failed:
        return count
    cause = count.note or f"peeking stops at {MOST_PEEKED:,} messages or {_MOST_BYTES >> 20} MiB"
    return replace(count, note=f"{cause}, and an exact count {lack}")
