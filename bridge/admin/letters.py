"""Messages as operators see and choose them: by their envelopes, with no body kept."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.peeking import Peeker
from bridge.admin.times import moment
from bridge.drain.bus.client import Bus
from bridge.drain.request import property_of, read_request, shown
from bridge.drain.settings import BridgeSettings, RequestSettings

Advance = Callable[[int], object]  # hears how many more messages are done

BURST_PROPERTY = "sbridge-burst"
NO_REASON = "(none)"


@dataclass(frozen=True, slots=True)
class Letter:
    sequence_number: int
    message_id: str | None
    correlation_id: str  # the one that the bridge goes by
    enqueued_at: datetime
    delivery_count: int
    reason: str
    description: str | None
    burst: str | None  # the tag of the burst that sent it

    @classmethod
    def of(cls, message: Message, settings: RequestSettings) -> Self:
        request = read_request(message, "", settings)
        return cls(
            sequence_number=request.sequence_number,
            message_id=request.message_id,
            correlation_id=request.correlation,
            enqueued_at=moment(request.enqueued_ms / 1000),
            delivery_count=message.delivery_count or 0,
            reason=text_property(message, "DeadLetterReason") or NO_REASON,
            description=text_property(message, "DeadLetterErrorDescription"),
            burst=text_property(message, BURST_PROPERTY),
        )

    def goes_by(self, ids: Collection[str]) -> bool:
        return any(own in ids for own in (self.message_id, self.correlation_id, self.burst))


@dataclass(frozen=True)
class Selection:
    """A letter must meet every part that is given. Ages are seconds since it was first enqueued."""

    reasons: Collection[str] = ()
    ids: Collection[str] = ()
    older_than: float | None = None
    newer_than: float | None = None

    def pick(self, letters: Iterable[Letter], now: float) -> list[Letter]:
        reasons, ids = self._wanted_reasons(), spellings(*self.ids)
        return [
            letter
            for letter in letters
            if (not reasons or letter.reason.strip().casefold() in reasons)
            and (not ids or letter.goes_by(ids))
            and (self.older_than is None or now - letter.enqueued_at.timestamp() >= self.older_than)
            and (self.newer_than is None or now - letter.enqueued_at.timestamp() < self.newer_than)
        ]

    def _wanted_reasons(self) -> set[str]:
        return {each.strip().casefold() for typed in self.reasons for each in (typed, *typed.split(","))}


@dataclass(frozen=True)
class Group:
    reason: str
    count: int
    oldest_at: datetime
    newest_at: datetime
    description: str | None  # of the newest


async def select_dead_letters(
    settings: BridgeSettings, selection: Selection, advance: Advance
) -> list[Letter]:
    letters, now = [], time.time()
    async with Bus(settings) as bus, Peeker(bus, dead_letters=True) as peeker:
        async for message in peeker.messages():
            letters.append(Letter.of(message, settings))
            advance(1)
    return selection.pick(letters, now)


def by_reason(letters: Iterable[Letter]) -> list[Group]:
    """The largest group first."""
    groups = defaultdict(list)
    for letter in sorted(letters, key=lambda letter: letter.enqueued_at):
        groups[letter.reason].append(letter)
    return [
        Group(reason, len(group), group[0].enqueued_at, group[-1].enqueued_at, group[-1].description)
        for reason, group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def spellings(*ids: str) -> set[str]:
    """As typed, and without the spaces that pasting adds."""
    return {shown(form) for typed in ids for form in (typed, typed.strip())}


def text_property(message: Message, name: str) -> str | None:
    value = property_of(message, name)
    return value.decode(errors="replace") if isinstance(value, bytes) else None
