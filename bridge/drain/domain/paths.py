"""Finds a field by the name or the path that a rule gives."""

from collections.abc import Iterable
from typing import Any

from bridge.drain.domain.body import ABSENT, Malformed, field_at, json_type_of


class Unreachable(Malformed):
    """The path leads through a value that has no such parts, so the field is neither there nor missing."""


class Ambiguous(Malformed):
    """The name is missing, and several others differ from it only in case."""


def spelling_of(name: str, names: Iterable[str]) -> str:
    """Returns the one of `names` that differs from a missing `name` only in case, or else `name`."""
    lower = name.lower()
    found = [each for each in names if each.lower() == lower]
    if len(found) > 1:
        raise Ambiguous(f"{len(found)} names differ from {name!r} only in case")
    return found[0] if found else name


def find(value: Any, path: str, name: str) -> Any:
    """Returns what is at the dotted path in the value called `name`, or ABSENT.

    The step `[0]` picks an item of an array. So does `0`, which may also be the name of a field.
    """
    if (found := field_at(value, path)) is not ABSENT:
        return found
    step, _, rest = path.partition(".")
    needs_array = step.startswith("[")
    if isinstance(value, dict) and not needs_array:
        if rest and (whole := spelling_of(path, value)) in value:  # a name may have dots of its own
            return value[whole]
        found = value.get(step if step in value else spelling_of(step, value), ABSENT)
    elif not isinstance(value, list):
        raise Unreachable(
            f"{name!r} is {json_type_of(value)}, not a JSON {'array' if needs_array else 'object'}"
        )
    elif (number := step.strip("[]")).isdecimal():
        found = value[int(number)] if int(number) < len(value) else ABSENT
    else:
        raise Unreachable(f"{name!r} is an array; name one of its items, as in '{name}[0].{step}'")
    if not rest:
        return found
    inner = name + step if needs_array else f"{name}.{step}"
    return ABSENT if found is ABSENT or found is None else find(found, rest, inner)
