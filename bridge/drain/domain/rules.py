"""A rule says which messages it matches, and what job request they become."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import UNREADABLE, Malformed
from bridge.drain.domain.envelopes import Envelope
from bridge.drain.domain.fields import placeholder_text, placeholder_value, text_of, value_of
from bridge.drain.domain.request import shown
from bridge.drain.domain.template import Placeholder, Template


class NoMatchingRule(Malformed):
    pass


@dataclass(frozen=True, slots=True)
class Condition:
    field: str
    patterns: tuple[str, ...]  # any of them may match

    @property
    def reads_body(self) -> bool:
        return self.field.partition(".")[0] in ("payload", "body", "text", "base64")

    def holds(self, envelope: Envelope) -> bool:
        texts = envelope.types() if self.field == "type" else [text_of(value_of(self.field, envelope))]
        return any(matches(each, text) for text in texts if text is not None for each in self.patterns)


@dataclass(frozen=True, slots=True)
class Rule:
    when: tuple[Condition, ...]
    job: dict[str, Any] | None = field(repr=False)  # JSON values and Templates; None if the rule ignores

    @property
    def fields(self) -> set[str]:
        return {each.field for each in self.when} | {each.field for each in _placeholders_in(self.job)}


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
    """Returns the rule's index. An unreadable body matches nothing, but a catch-all may not ignore it."""
    unreadable = None
    for index, rule in enumerate(rules):
        try:
            if all(condition.holds(envelope) for condition in rule.when):
                if unreadable and rule.job is None and all("*" in each.patterns for each in rule.when):
                    break
                return index
        except (Malformed, *UNREADABLE) as error:
            unreadable = str(bodies.malformed(error))
    if unreadable:
        raise Malformed(unreadable)
    types = shown(", ".join(envelope.types()))
    what = f"the type {types!r}" if types else "this message, which has no type"
    raise NoMatchingRule(f"no rule matches {what}")


def job_request(job: dict[str, Any], envelope: Envelope) -> dict[str, Any]:
    request: dict[str, Any] = _filled(job, envelope)
    if isinstance(args := job.get("args"), Template) and request["args"] is not None:
        bodies.as_object(request["args"], f"the field {args.placeholders[0].field!r}, which gives args,")
    return request


def _filled(value: Any, envelope: Envelope) -> Any:
    """Walks only the rule's own values, so nothing that a producer sent is taken for a template."""
    if isinstance(value, Template):
        if only := value.only_field:
            return placeholder_value(only, envelope)
        return value.fill({each.field: placeholder_text(each, envelope) or "" for each in value.placeholders})
    if isinstance(value, dict):
        return {name: _filled(item, envelope) for name, item in value.items()}
    return [_filled(item, envelope) for item in value] if isinstance(value, list) else value


def _placeholders_in(value: Any) -> Iterator[Placeholder]:
    if isinstance(value, Template):
        yield from value.placeholders
    for child in bodies.children_of([value]):
        yield from _placeholders_in(child)
