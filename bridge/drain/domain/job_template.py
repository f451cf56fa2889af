"""A job request or a signal as a rule writes it, to be filled from a message."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import Malformed
from bridge.drain.domain.envelopes import Envelope
from bridge.drain.domain.fields import placeholder_text, placeholder_value, text_of
from bridge.drain.domain.template import Placeholder, Template


@dataclass(frozen=True, slots=True)
class JobTemplate:
    fields: dict[str, Any] = field(repr=False)  # JSON values and Templates
    for_each: Placeholder | None = None

    @property
    def is_signal(self) -> bool:
        return "signal" in self.fields

    @property
    def message_fields(self) -> set[str]:
        return {each.field for each in (*_placeholders_in(self.fields), self.for_each) if each}

    def items(self, envelope: Envelope) -> list[Any]:
        """It makes one job for each of these."""
        if not self.for_each:
            return [bodies.ABSENT]
        items = placeholder_value(self.for_each, envelope)
        if items is None and self.for_each.optional:
            return []
        if not isinstance(items, list):
            found = bodies.json_type_of(items)
            raise Malformed(
                f"the field {self.for_each.field!r}, which gives for_each, is {found}, not an array"
            )
        return items

    def fill(self, envelope: Envelope) -> dict[str, Any]:
        request: dict[str, Any] = _filled(self.fields, envelope)
        if self.is_signal:
            return {"name": text_of(request.pop("signal")), "data": request.pop("args", None), **request}
        if isinstance(args := self.fields.get("args"), Template) and request["args"] is not None:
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
    for child in exact_json.children_of([value]):
        yield from _placeholders_in(child)
