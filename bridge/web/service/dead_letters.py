"""A route's dead letters. They are indexed by peeking, for as long as a tab shows them."""

import json
import math
from collections.abc import Collection
from functools import partial

from bridge.admin.dead_letters.detail import DeadLetter, read_dead_letters
from bridge.admin.dead_letters.index import DeadLetterIndex
from bridge.admin.dead_letters.selection import DeadLetterFilter
from bridge.admin.dead_letters.where import KeptMessages
from bridge.admin.findings import OnTheBus
from bridge.admin.trace import MOST_SHOWN
from bridge.drain.bus.peeker import PARTITIONS_HIDE
from bridge.drain.settings import BridgeSettings
from bridge.web.service.reading import Readers, Reading, View, view_of
from bridge.web.service.removals import RemovalWatch

_MOST_BODY_BYTES = 256 * 1024  # that are shown, which is all of any message on a Standard namespace
_CHECK_SECONDS = 0.3  # that one call spends on a condition; the next call goes on
_PAGE_SIZE = 50
_MOST_GROUPS = 100
_MOST_OPENED = 50  # dead letters that are kept with their bodies


def selection_of(reason: str | None, group: str | None, where: str | None) -> DeadLetterFilter:
    selection = DeadLetterFilter(
        reasons=() if reason is None else [reason], group=group, where=() if where is None else [where]
    )
    _ = selection.conditions  # raises if one was mistyped
    return selection


class DeadLetterReader:
    def __init__(self, settings: BridgeSettings, readers: Readers) -> None:
        self._removals = RemovalWatch(settings, readers.pace)
        self._kept = KeptMessages(settings)
        self.index = DeadLetterIndex(settings, self._removals.rereading, self._kept)
        self._settings, self._readers, self._pace = settings, readers, readers.pace
        self._passes = Reading(readers, self._read_index, lambda: self._pace.bus)
        self._opened: dict[int, Reading[list[DeadLetter]]] = {}

    @property
    def is_reading(self) -> bool:
        return self._passes.under_way

    def close(self) -> None:
        self._kept.close()

    def look_for_new(self) -> None:
        self._passes.expire()

    def read_again(self) -> None:
        if not self._passes.under_way:
            self.index.rereading.expire()
            self._passes.expire()

    def forget(self, sequence_number: int) -> None:
        self.index.forget(sequence_number)
        self._removals.note_own()
        if reading := self._opened.get(sequence_number):
            reading.value = []
            reading.expire()  # in case a peek from before the removal is under way

    async def listing(self, selection: DeadLetterFilter, offset: int | None) -> View:
        """With no `offset` it has only the groups."""
        await self._passes.refresh()
        checked = await self.index.check(selection, _CHECK_SECONDS)
        found = self.index.listing(selection, limit=0 if offset is None else _PAGE_SIZE, offset=offset or 0)
        next_offset = (offset or 0) + _PAGE_SIZE
        return self._passes.freshness() | {
            "total": found.selected,
            "indexed": len(self.index),
            "complete": self.index.complete and checked,
            "partitioned": self.index.partitioned,
            "reasons": found.reasons[:_MOST_GROUPS],
            "groups": found.groups[:_MOST_GROUPS],
            "group_count": len(found.groups),
            "messages": None if offset is None else found.messages,
            "next_cursor": next_offset if offset is not None and next_offset < found.selected else None,
        }

    async def search(self, ids: Collection[str]) -> OnTheBus:
        await self._passes.refresh()
        letters = self.index.select(DeadLetterFilter(ids=ids))
        found = OnTheBus(messages=letters[:MOST_SHOWN])
        if error := self._passes.error:
            found.errors.append(f"dead letters were not searched: {error}")
        elif self.is_reading:
            found.notes += (
                [] if self.index.complete else [f"{len(self.index):,} dead letters have been searched so far"]
            )
        else:
            found.searched.append("the dead letters")
        if letters[MOST_SHOWN:]:
            found.notes.append(f"only {MOST_SHOWN} of the dead letters that match are shown")
        if self.index.partitioned:
            found.notes.append(f"the search of the dead letters may be partial: {PARTITIONS_HIDE}")
        return found

    async def detail(self, number: int) -> View:
        """A dead letter never changes, so it is peeked once. The index notices when it has gone."""
        reading = self._opened.pop(number, None) or Reading(
            self._readers, partial(read_dead_letters, self._settings, [number]), lambda: math.inf
        )
        self._opened = dict([*self._opened.items(), (number, reading)][-_MOST_OPENED:])
        await reading.refresh()
        await self._passes.refresh()
        letter = _detail(reading.value[0]) if reading.value else None
        error = reading.error or self._passes.error
        return {
            "letter": letter,
            "gone": reading.value == [],
            "error": error,
            "unfinished": reading.under_way,
        }

    async def _read_index(self) -> None:
        await self._removals.check()
        await self.index.read()
        for reading in self._opened.values():
            if reading.value and reading.value[0].summary.place not in self.index:
                reading.expire()


def _detail(letter: DeadLetter) -> View:
    return view_of(letter.summary) | {
        "group": letter.group,
        "body": letter.view(_MOST_BODY_BYTES),
        "properties": _as_text(letter.properties),
        "application_properties": _as_text(letter.application_properties),
    }


def _as_text(properties: View) -> list[tuple[str, str]]:
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
        for name, value in properties.items()
    ]
