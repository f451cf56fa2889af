"""A rule says which messages it matches, and what job requests they become."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import product

from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import UNREADABLE, Malformed
from bridge.drain.domain.envelopes import Envelope
from bridge.drain.domain.fields import text_of, value_of
from bridge.drain.domain.job_template import JobTemplate
from bridge.drain.domain.paths import Ambiguous
from bridge.drain.domain.request import shown
from bridge.drain.domain.template import split_field
from bridge.exact_json import Number


class NoMatchingRule(Malformed):
    pass


@dataclass(frozen=True, slots=True)
class Condition:
    field: str
    patterns: tuple[str, ...]  # any of them may match
    numbers: tuple[Decimal, ...]  # the patterns that were written as numbers, which match any equal number

    @property
    def reads_body(self) -> bool:
        return split_field(self.field)[0] in ("payload", "body", "text", "base64")

    def holds(self, envelope: Envelope) -> bool:
        """Raises Malformed if the field cannot be read, or holds many values where one is expected."""
        if any(matches(each, text) for text in self._texts(envelope) for each in self.patterns):
            return True
        value = value_of(self.field, envelope) if self.reads_body or self.numbers else None
        if isinstance(value, list | dict) and not any(p.startswith(("*", "[", "{")) for p in self.patterns):
            raise Malformed(f"it is {bodies.json_type_of(value)}; name one of its parts")
        source, name = split_field(self.field)
        if self.numbers and source == "property" and isinstance(value, str):  # as which a decimal is given
            decoded = envelope.message.decoded_property(name)
            return isinstance(decoded, Decimal) and decoded.is_finite() and decoded in self.numbers
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return is_number and Decimal(value.text if isinstance(value, Number) else str(value)) in self.numbers

    def holds_in_any_case(self, envelope: Envelope) -> bool:
        return any(matches(p.lower(), text.lower()) for text in self._texts(envelope) for p in self.patterns)

    def alternatives(self) -> list["Condition"]:
        """One condition for each of its patterns."""
        return [
            Condition(self.field, (p,), tuple(n for n in self.numbers if _is_written(n, p)))
            for p in self.patterns
        ]

    def covers(self, other: "Condition") -> bool:
        """Whether it holds whenever `other`, which has one pattern, does. Only a `*` matches a `*`."""
        if self.field != other.field:
            return False
        if other.numbers:  # it also matches other spellings of the number
            return other.numbers[0] in self.numbers or "*" in self.patterns
        return any(matches(each, other.patterns[0]) for each in self.patterns)

    def difference(self, envelope: Envelope) -> str:
        """Says why it does not hold. It quotes neither side: a pattern may come from a secret."""
        if not self._texts(envelope):
            return f"{self.field!r} is missing or null"
        return f"the value of {self.field!r} differs{' in case' if self.holds_in_any_case(envelope) else ''}"

    def _texts(self, envelope: Envelope) -> list[str]:
        if self.field == "type":
            return envelope.types_to_match()
        return [] if (text := text_of(value_of(self.field, envelope))) is None else [text]


@dataclass(frozen=True, slots=True)
class Rule:
    when: tuple[Condition, ...]
    jobs: tuple[JobTemplate, ...]  # none if the rule ignores
    splits: bool = False  # it has `jobs`, `for_each` or `signal`, so each job has a key of its own

    @property
    def fields(self) -> set[str]:
        return {each.field for each in self.when}.union(*(job.message_fields for job in self.jobs))

    def matches(self, envelope: Envelope) -> bool:
        """Raises Malformed if the answer depends on a field that cannot be read."""
        unread: Malformed | None = None
        for condition in self.when:
            try:
                if not condition.holds(envelope):
                    return False
            except (Malformed, *UNREADABLE) as error:
                kind = Ambiguous if isinstance(error, Ambiguous) else Malformed
                unread = kind(f"the field {condition.field!r} cannot be read: {bodies.malformed(error)}")
        if unread:
            raise unread
        return True


def matches(pattern: str, text: str) -> bool:
    """`*` stands for any text. Taking the first place where each piece fits needs no backtracking."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    at, end = len(first), len(text) - len(last)
    if at > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        if (found := text.find(piece, at, end)) < 0:
            return False
        at = found + len(piece)
    return True


def first_match(rules: Sequence[Rule], envelope: Envelope) -> int:
    """Returns the rule's index. No rule may ignore a message that an earlier one might have made a job of."""
    doubts: list[tuple[Rule, str]] = []  # the rules that could not look, and why
    for index, rule in enumerate(rules):
        try:
            if not rule.matches(envelope):
                continue
        except Ambiguous:
            raise
        except Malformed as error:
            doubts.append((rule, str(error)))
            continue
        if not rule.jobs and (doubt := next((why for each, why in doubts if each.jobs), None)):
            raise Malformed(
                f"{doubt}; an earlier rule needs it, so rule {index + 1} may not ignore the message"
            )
        return index
    if doubts:
        raise Malformed(doubts[0][1])
    types = shown(", ".join(envelope.types()))
    if near_miss := _near_miss(rules, envelope):
        of_type = f" of the type {types!r}" if types else ""
        raise NoMatchingRule(f"no rule matches this message{of_type}: {near_miss}")
    what = f"the type {types!r}" if types else "this message, which has no type"
    raise NoMatchingRule(f"no rule matches {what}")


def hiding_rules(rules: Sequence[Rule]) -> Iterator[tuple[int, list[int]]]:
    """The number of each rule that can never be the first to match, with those of the rules in its way."""
    for index, rule in enumerate(rules):
        in_the_way = set()
        for case in product(*(each.alternatives() for each in rule.when)):
            takers = (
                n for n, r in enumerate(rules[:index], 1) if all(any(map(c.covers, case)) for c in r.when)
            )
            if (taker := next(takers, None)) is None:
                break
            in_the_way.add(taker)
        else:
            yield index + 1, sorted(in_the_way)


def _is_written(number: Decimal, pattern: str) -> bool:
    with suppress(ArithmeticError):
        return Decimal(pattern) == number
    return False


def _near_miss(rules: Sequence[Rule], envelope: Envelope) -> str | None:
    """Of the rules for the message's type, in any case, describes the one with the fewest differences."""
    misses = []
    for number, rule in enumerate(rules, 1):
        with suppress(Malformed, *UNREADABLE):  # `first_match` may have ruled it out by an earlier field
            if all(each.holds_in_any_case(envelope) for each in rule.when if each.field == "type"):
                differences = [each.difference(envelope) for each in rule.when if not each.holds(envelope)]
                misses.append((len(differences), -len(rule.when), number, differences))
    if not misses:
        return None
    *_, number, differences = min(misses)
    return f"the nearest is rule {number}, but {' and '.join(differences)}"
