"""Counts waiting messages and dead letters: exactly with Manage rights, and otherwise by peeking."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from datetime import datetime

from azure.servicebus import ServiceBusMessageState

from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.bus.entity_properties import PropertiesUnavailable, read_entity_properties
from bridge.drain.bus.message import number_of, partition_in, size_of
from bridge.drain.bus.peeker import PARTITIONS_HIDE, Peeker
from bridge.drain.bus.rereading import Rereading
from bridge.errors import BridgeError

# A Standard namespace allows 1,000 operations a second, and each peeked message is one.
MOST_PEEKED = 1000
_MOST_PASSED = 20_000  # scheduled messages ahead of the first that waits, which a later count passes over
_MOST_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class MessageCount:
    messages: int | None = None
    exact: bool = False
    oldest_at: datetime | None = None
    note: str | None = None  # why something is unknown, or not exact
    failed: bool = False
    forwarded: bool = False


class MessageCounter:
    """Peeking stops once it has found `enough`. A later count reads only what may have changed."""

    def __init__(self, enough: int | None = None, rereading: Rereading | None = None) -> None:
        self._enough, self.rereading = enough or MOST_PEEKED, rereading or Rereading()
        self._dead: list[int] = []  # their sequence numbers
        self._not_due = range(1, 1)  # the numbers of the scheduled messages at the head of the entity

    async def count(self, bus: Bus) -> tuple[MessageCount, MessageCount]:
        """Returns the counts of the backlog and of the dead letters."""
        try:
            entity = await read_entity_properties(bus)
        except PropertiesUnavailable as unavailable:
            backlog, dead = await asyncio.gather(self.backlog(bus), _or_cause(self._dead_letters(bus)))
            return _with_cause(backlog, unavailable), _with_cause(dead, unavailable)
        head = await self.backlog(bus, enough=1) if entity.active else MessageCount()
        dead = MessageCount(entity.dead_letters, exact=True)
        if entity.forwards_dead_letters_to:
            where = f"{bus.settings.entity} forwards its dead letters to {entity.forwards_dead_letters_to}"
            dead = MessageCount(note=where, forwarded=True)
        note = head.note if head.failed or not head.oldest_at else None
        return replace(head, messages=entity.active, exact=True, note=note), dead

    async def backlog(self, bus: Bus, enough: int | None = None) -> MessageCount:
        count = await _or_cause(self._waiting(bus, enough or self._enough))
        # Whether an entity with sessions can be peeked says nothing about whether it can be drained.
        return replace(count, failed=False) if bus.settings.sessions else count

    async def _waiting(self, bus: Bus, enough: int) -> MessageCount:
        found = peeked = passed = size = 0
        oldest_at = None
        async with Peeker(bus) as peeker:
            if self._not_due and (await peeker.first_number() or 0) not in self._not_due:
                self._not_due = range(1, 1)
            async for message in peeker.messages(self._not_due.stop):
                if found >= enough or peeked - passed >= MOST_PEEKED or size >= _MOST_BYTES:
                    return MessageCount(found or None, False, oldest_at)
                peeked, size, number = peeked + 1, size + size_of(message), number_of(message)
                if message.state == ServiceBusMessageState.ACTIVE:
                    found, oldest_at = found + 1, _earliest(oldest_at, message.enqueued_time_utc)
                elif not (found or peeker.partitioned):  # it gets a new number when it falls due
                    self._not_due = range(self._not_due.start if self._not_due else number, number + 1)
                    passed = min(passed + 1, _MOST_PASSED)
        if peeker.partitioned:
            return MessageCount(found or None, False, oldest_at, PARTITIONS_HIDE)
        return MessageCount(found, True, oldest_at)

    async def _dead_letters(self, bus: Bus) -> MessageCount:
        known, self._dead = self._dead, []  # so that a count that fails begins afresh
        async with Peeker(bus, dead_letters=True) as peeker:
            start, size = await self.rereading.start(bus, peeker, known), 0
            numbers = [each for each in known if each < start]
            if exact := len(numbers) <= self._enough:
                async for message in peeker.messages(start):
                    numbers.append(number_of(message))
                    if not (exact := len(numbers) <= self._enough and size < _MOST_BYTES):
                        break
                    size += size_of(message)
        self._dead = numbers
        if numbers and partition_in(numbers[-1]):
            return MessageCount(min(len(numbers), self._enough), note=PARTITIONS_HIDE)
        return MessageCount(len(numbers) - (not exact), exact)


async def _or_cause(counting: Awaitable[MessageCount]) -> MessageCount:
    try:
        return await counting
    except Forwarded as error:
        return MessageCount(note=str(error), forwarded=True)
    except BridgeError as error:
        return MessageCount(note=str(error), failed=True)


def _earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def _with_cause(count: MessageCount, unavailable: PropertiesUnavailable) -> MessageCount:
    if count.exact or count.failed or count.forwarded:
        return count
    cause = count.note or f"peeking stops at {MOST_PEEKED:,} messages or {_MOST_BYTES >> 20} MiB"
    return replace(count, note=f"{cause}, and an exact count {unavailable}")
