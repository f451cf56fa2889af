"""Selects dead letters by reason, description, group, id and age."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import cached_property

from bridge.admin.dead_letters.masking import masked
from bridge.admin.message_summary import MessageSummary, id_variants
from bridge.audit import in_words
from bridge.drain.domain.request import key_of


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

    def matches(self, letter: MessageSummary, group: str, now: float) -> bool:
        """`group` is the letter's. It is given, since masking every description again would take seconds."""
        age = now - letter.enqueued_at.timestamp()
        return (
            (not self.reasons or letter.reason.strip().casefold() in self._reasons)
            and (not self.ids or letter.has_id(self._ids))
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age < self.newer_than)
            and self.sequence_number in (None, letter.sequence_number)
            and (self.matching is None or _is_described_by(self.matching, letter))
            and (self.group is None or self.group.strip().lower() == group)
        )

    def __str__(self) -> str:
        return in_words({field.name: getattr(self, field.name) for field in fields(self)})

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
