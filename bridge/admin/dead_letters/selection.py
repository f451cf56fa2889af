"""Selects dead letters by reason, id and age, and groups them by reason."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from bridge.admin.message_summary import Advance, MessageSummary, id_variants
from bridge.admin.peeking import Peeker
from bridge.drain.bus.client import Bus
from bridge.drain.settings import BridgeSettings


@dataclass(frozen=True)
class DeadLetterFilter:
    """A dead letter must match every field that is set. Its age counts seconds since it was first sent."""

    reasons: Collection[str] = ()
    ids: Collection[str] = ()
    older_than: float | None = None
    newer_than: float | None = None

    def pick(self, letters: Iterable[MessageSummary], now: float) -> list[MessageSummary]:
        reasons = {each.strip().casefold() for typed in self.reasons for each in (typed, *typed.split(","))}
        ids = id_variants(*self.ids)
        return [
            letter
            for letter in letters
            if (not reasons or letter.reason.strip().casefold() in reasons)
            and (not ids or letter.has_id(ids))
            and (self.older_than is None or now - letter.enqueued_at.timestamp() >= self.older_than)
            and (self.newer_than is None or now - letter.enqueued_at.timestamp() < self.newer_than)
        ]


@dataclass(frozen=True)
class ReasonGroup:
    reason: str
    count: int
    oldest_at: datetime
    newest_at: datetime
    description: str | None  # of the newest dead letter


@dataclass(frozen=True)
class Selected:
    letters: list[MessageSummary]
    exact: bool  # False if peeking may have left some out


async def select_dead_letters(
    settings: BridgeSettings, selection: DeadLetterFilter, advance: Advance
) -> Selected:
    letters, now = [], time.time()
    async with Bus(settings) as bus, Peeker(bus, dead_letters=True) as peeker:
        async for message in peeker.messages():
            letters.append(MessageSummary.of(message, settings))
            advance(1)
    return Selected(selection.pick(letters, now), exact=not peeker.partitioned)


def by_reason(letters: Iterable[MessageSummary]) -> list[ReasonGroup]:
    """Groups dead letters by reason, with the largest group first."""
    groups = defaultdict(list)
    for letter in sorted(letters, key=lambda letter: letter.enqueued_at):
        groups[letter.reason].append(letter)
    return [
        ReasonGroup(reason, len(group), group[0].enqueued_at, group[-1].enqueued_at, group[-1].description)
        for reason, group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
