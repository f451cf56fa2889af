"""An index of a route's dead letters. It is filled by peeking."""

import asyncio
import heapq
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.admin.dead_letters.selection import EVERY_DEAD_LETTER, DeadLetterFilter, group_of, pattern_of
from bridge.admin.dead_letters.where import KeptMessages
from bridge.admin.message_summary import MessageSummary
from bridge.admin.place import Place
from bridge.admin.progress import Advance, no_progress
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import as_plain_values, number_of
from bridge.drain.bus.peeker import Peeker
from bridge.drain.bus.rereading import Rereading
from bridge.drain.domain.rules import Condition
from bridge.drain.settings import BridgeSettings

_AGE = attrgetter("enqueued_at", "sequence_number")
_MOST_CONDITIONS = 20  # whose answers are remembered
_TURN_SECONDS = 0.02  # after which a check lets other tasks run


@dataclass(frozen=True)
class ReasonGroup:
    reason: str
    count: int
    oldest_at: datetime
    newest_at: datetime
    description: str | None  # of the newest dead letter


@dataclass(frozen=True)
class DescriptionGroup(ReasonGroup):
    id: str  # for `DeadLetterFilter.group`
    pattern: str  # the description that they share once ids and numbers are masked


@dataclass(frozen=True)
class DeadLetterListing:
    selected: int
    exact: bool  # False until every dead letter has been read, and if peeking may have left some out
    reasons: list[ReasonGroup]  # the largest first
    groups: list[DescriptionGroup]  # the largest first
    messages: list[MessageSummary]  # the newest first


class DeadLetterIndex:
    """Only one task may call `read` at a time. The other methods do no I/O, and can be called meanwhile.

    To select by `where`, it needs `kept`, and `check` must have been called.
    """

    def __init__(
        self, settings: BridgeSettings, rereading: Rereading | None = None, kept: KeptMessages | None = None
    ) -> None:
        self._kept = kept
        self._checked: dict[Condition, dict[int, bool]] = {}  # whether each holds, by sequence number
        self.complete = False  # at least one pass has reached the end of the queue
        self.partitioned = False
        self._settings, self.rereading = settings, rereading or Rereading()
        self._letters: dict[int, tuple[str, MessageSummary]] = {}  # with its group, by sequence number
        self._cursor: int | None = None  # where a pass that is under way has got to
        self._unseen: set[int] = set()  # known from an earlier pass, and not yet met in this one
        self._forgotten: set[int] = set()  # during this pass, which may have peeked at them just before

    def __len__(self) -> int:
        return len(self._letters)

    def __contains__(self, place: Place) -> bool:
        known = self._letters.get(place.sequence_number)
        return known is not None and known[1].place == place

    async def read(self, advance: Advance = no_progress) -> None:
        """Adds new dead letters, and drops those that have gone. It first ends a pass that was cut short."""
        if self._cursor:
            await self._finish_pass(advance)
        await self._finish_pass(advance)

    async def _finish_pass(self, advance: Advance) -> None:
        async with Bus(self._settings) as bus, Peeker(bus, dead_letters=True) as peeker:
            if not self._cursor:
                self._cursor = start = await self.rereading.start(bus, peeker, list(self._letters))
                self._unseen = {number for number in self._letters if number >= start}
            async for message in peeker.messages(self._cursor):
                number = number_of(message)
                if Place.of(message) not in self and number not in self._forgotten:
                    self._add(message)
                self._unseen.discard(number)
                self._cursor, self.partitioned = max(self._cursor, number + 1), peeker.partitioned
                advance(1)
        for number in self._unseen:
            self.forget(number)
        self._forgotten.clear()
        self._cursor, self.complete = None, True

    def _add(self, message: Message) -> None:
        letter = MessageSummary.of(message, self._settings)
        self._letters[letter.sequence_number] = (group_of(letter), letter)
        for answers in self._checked.values():  # an entity that is made again repeats its numbers
            answers.pop(letter.sequence_number, None)
        if self._kept:
            self._kept.add(as_plain_values(message))

    async def check(self, selection: DeadLetterFilter, seconds: float = math.inf) -> bool:
        """Tries the selection's conditions on the dead letters that are new. False if the time ran out."""
        deadline = time.monotonic() + seconds
        for condition in selection.conditions:
            assert self._kept
            answers = self._checked.pop(condition, {})
            self._checked = dict([*self._checked.items(), (condition, answers)][-_MOST_CONDITIONS:])
            pause_at = 0.0
            for number in [number for number in self._letters if number not in answers]:
                if (now := time.monotonic()) > deadline:
                    return False
                if now > pause_at:
                    pause_at = now + _TURN_SECONDS
                    await asyncio.sleep(0)
                if number in self._letters:
                    answers[number] = self._kept.holds(condition, number)
        return True

    def forget(self, sequence_number: int) -> None:
        """Drops a dead letter that is known to be gone, without waiting for the next pass."""
        self._letters.pop(sequence_number, None)
        self._forgotten.add(sequence_number)
        if self._kept:
            self._kept.remove(sequence_number)

    def select(self, selection: DeadLetterFilter = EVERY_DEAD_LETTER) -> list[MessageSummary]:
        return [letter for _, letter in self._matching(selection)]

    def listing(
        self, selection: DeadLetterFilter = EVERY_DEAD_LETTER, *, limit: int, offset: int = 0
    ) -> DeadLetterListing:
        """Counts all that match. `limit` and `offset` choose the page of `messages`."""
        found = self._matching(selection)
        by_reason, by_group = defaultdict(list), defaultdict(list)
        for group, letter in found:
            by_reason[letter.reason].append(letter)
            by_group[group].append(letter)
        return DeadLetterListing(
            selected=len(found),
            exact=self.complete and not self.partitioned,
            reasons=sorted(map(_reason_group, by_reason.values()), key=_largest_first),
            groups=sorted((_description_group(*each) for each in by_group.items()), key=_largest_first),
            messages=heapq.nlargest(offset + limit, (letter for _, letter in found), key=_AGE)[offset:],
        )

    def _matching(self, selection: DeadLetterFilter) -> list[tuple[str, MessageSummary]]:
        now, found = time.time(), list(self._letters.values())
        for condition in selection.conditions:
            answers = self._checked.get(condition, {})
            found = [each for each in found if answers.get(each[1].sequence_number)]
        return [(group, each) for group, each in found if selection.matches(each, group, now)]


def _reason_group(letters: list[MessageSummary]) -> ReasonGroup:
    oldest, newest = min(letters, key=_AGE), max(letters, key=_AGE)
    return ReasonGroup(
        newest.reason, len(letters), oldest.enqueued_at, newest.enqueued_at, newest.description
    )


def _description_group(group: str, letters: list[MessageSummary]) -> DescriptionGroup:
    return DescriptionGroup(**vars(_reason_group(letters)), id=group, pattern=pattern_of(letters[0]))


def _largest_first(group: ReasonGroup) -> tuple[int, str]:
    return -group.count, group.reason
