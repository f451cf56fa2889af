"""Selects dead letters by reason, description, group, id, age and fields."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

from bridge.admin.dead_letters.masking import masked
from bridge.admin.dead_letters.where import parse_where
from bridge.admin.message_summary import MessageSummary, id_variants
from bridge.audit import in_words
from bridge.drain.domain.request import key_of
from bridge.drain.domain.rules import Condition
from bridge.errors import BridgeError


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
    where: Collection[str] = ()  # conditions as they were typed, which the index checks

    def matches(self, letter: MessageSummary, group: str, now: float) -> bool:
        """`group` is the letter's. It is given, since masking every description again would take seconds."""
        age = now - letter.enqueued_at.timestamp()
        return (
            (not self.reasons or letter.reason in self.reasons)
            and (not self.ids or letter.has_id(self._ids))
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age < self.newer_than)
            and self.sequence_number in (None, letter.sequence_number)
            and (self.matching is None or _is_described_by(self.matching, letter))
            and (self.group is None or self.group.strip().lower() == group)
        )

    def with_reasons_among(self, known: Collection[str]) -> Self:
        """A reason that no dead letter has stands for the one that differs from it only in case or spaces."""

        def meant(typed: str) -> str:
            alike = [each for each in known if _comparable(each) == _comparable(typed)]
            if len(alike) > 1 and typed not in known:
                raise BridgeError(f"the reason {typed!r} could be {' or '.join(map(repr, sorted(alike)))}")
            return alike[0] if len(alike) == 1 else typed

        return replace(self, reasons=tuple(map(meant, self.reasons)))

    def __str__(self) -> str:
        return in_words({field.name: getattr(self, field.name) for field in fields(self)})

    @cached_property
    def conditions(self) -> list[Condition]:
        """Raises BridgeError if one was mistyped."""
        return [condition for typed in self.where for condition in parse_where(typed)]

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
