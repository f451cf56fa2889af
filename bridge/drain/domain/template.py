"""A template is text with `{field}` placeholders, which are filled from a message."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

_PLAIN_FIELDS = (
    *("type", "payload", "body", "subject", "message_id", "correlation_id", "session_id"),
    *("content_type", "enqueued_at", "text", "base64"),
)
_FIELDS_WITH_A_NAME = ("payload", "body", "property")
_ITEM = re.compile(r"\.?\[(\d+)\](?=$|[.\[])")
_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")


@dataclass(frozen=True, slots=True)
class Placeholder:
    field: str
    optional: bool


@dataclass(frozen=True, slots=True, repr=False)
class Template:
    """Its text may hold a secret from the environment, so it has no `repr`."""

    parts: tuple[str | Placeholder, ...]

    @classmethod
    def parse(cls, text: str, *, has_item: bool = False) -> Self:
        """Raises ValueError, which names an unknown field. `item` is a field only under a `for_each`."""
        return cls(tuple(_part(token, has_item) for token in _TOKEN.findall(text)))

    @property
    def placeholders(self) -> list[Placeholder]:
        return [part for part in self.parts if isinstance(part, Placeholder)]

    @property
    def only_field(self) -> Placeholder | None:
        """The placeholder, if the template is exactly one field."""
        return self.parts[0] if len(self.parts) == 1 and isinstance(self.parts[0], Placeholder) else None

    def fill(self, texts: Mapping[str, str]) -> str:
        """`texts` has the text of each field that is present."""
        return "".join(part if isinstance(part, str) else texts.get(part.field, "") for part in self.parts)


def escape(text: str) -> str:
    """Makes a template that stands for exactly this text."""
    return text.replace("{", "{{").replace("}", "}}")


@cache
def split_field(field: str) -> tuple[str, str]:
    """Returns its source and its name. In a path, the `[0]` of `items[0]` becomes a step of its own."""
    source, _, name = (field if field.startswith("property.") else _ITEM.sub(r".[\1]", field)).partition(".")
    return source, name


def check_field(field: str, has_item: bool = False) -> str:
    source, name = split_field(field)
    if source != "property" and "[" in _ITEM.sub("", field):
        raise ValueError(f"in the field {field!r}, give the number of an item, as in payload.items[0].sku")
    if field in _PLAIN_FIELDS or (name and source in _FIELDS_WITH_A_NAME) or (has_item and source == "item"):
        return field
    if source == "item":
        raise ValueError("item is a field only in a job that has for_each")
    known = [*_PLAIN_FIELDS, *(f"{each}.NAME" for each in _FIELDS_WITH_A_NAME)]
    raise ValueError(f"there is no field {field!r}; use one of {', '.join(known)}")


def _part(token: str, has_item: bool) -> str | Placeholder:
    if token in ("{{", "}}"):
        return token[0]
    if token == "{":
        raise ValueError("a { is not closed; write {{ for a brace")
    if not token.startswith("{"):
        return token
    inside = token[1:-1].strip()
    return Placeholder(check_field(inside.removesuffix("?").strip(), has_item), inside.endswith("?"))
