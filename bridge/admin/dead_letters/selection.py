"""Selects dead letters by reason, description, group, id and age."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from bridge.admin.dead_letters.masking import masked
from bridge.admin.message_summary import Advance, MessageSummary, id_variants, no_progress
from bridge.admin.place import Place
from bridge.drain.bus.client import Bus
from bridge.drain.bus.peeking import Peeker
from bridge.drain.domain.request import key_of
from bridge.drain.settings import BridgeSettings


def pattern_of(letter: MessageSummary) -> str:
    return masked(letter.description or "", (letter.message_id, letter.correlation_id, letter.dedupe_id))


def group_of(letter: MessageSummary) -> str:
    """The id that dead letters share if they have one reason and one masked description."""
    return key_of(letter.reason, pattern_of(letter))[:12]


@dataclass(frozen=True)
class DeadLetterFilter:
    """A dead letter must match every field that is set. Its age counts seconds since it was first sent.

    An empty text matches nothing, because an unset shell variable must not select everything.
    """

    reasons: Collection[str] = ()
    ids: Collection[str] = ()
    older_than: float | None = None
    newer_than: float | None = None
    matching: str | None = None  # a part of the description, or of its masked form
    group: str | None = None
    sequence_number: int | None = None

    def matches(self, letter: MessageSummary, now: float) -> bool:
        age = now - letter.enqueued_at.timestamp()
        return (
            (not self.reasons or letter.reason.strip().casefold() in self._reasons)
            and (not self.ids or letter.has_id(self._ids))
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age < self.newer_than)
            and self.sequence_number in (None, letter.sequence_number)
            and (self.matching is None or _is_described_by(self.matching, letter))
            and (self.group is None or self.group.strip().lower() == group_of(letter))
        )

    @cached_property
    def _reasons(self) -> set[str]:
        return {each.strip().casefold() for typed in self.reasons for each in (typed, *typed.split(","))}

    @cached_property
    def _ids(self) -> set[str]:
        return id_variants(*self.ids)


EVERY_DEAD_LETTER = DeadLetterFilter()


def _is_described_by(text: str, letter: MessageSummary) -> bool:
    wanted = _comparable(text).removesuffix("...")  # with which `dlq list` ends a description that it cut
    return bool(wanted) and (
        wanted in _comparable(letter.description or "") or wanted in _comparable(pattern_of(letter))
    )


def _comparable(text: str) -> str:
    return " ".join(text.casefold().split())


@dataclass(frozen=True)
class Selected:
    places: list[Place]
    exact: bool  # False if peeking may have left some out


async def select_dead_letters(
    settings: BridgeSettings, selection: DeadLetterFilter, advance: Advance = no_progress
) -> Selected:
    """Peeks at every dead letter, and keeps only the places of those that match."""
    places, now = [], time.time()
    async with Bus(settings) as bus, Peeker(bus, dead_letters=True) as peeker:
        async for message in peeker.messages():
            if selection.matches(letter := MessageSummary.of(message, settings), now):
                places.append(letter.place)
            advance(1)
    return Selected(places, exact=not peeker.partitioned)
