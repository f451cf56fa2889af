"""Replaces the ordinary types that pydantic refuses with ones that it takes."""

import sys
import typing
from collections.abc import Collection
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

import typing_extensions


def for_pydantic(hint: Any) -> Any:
    return _substituted(hint, {})


def _substituted(hint: Any, copies: dict[type, Any]) -> Any:
    if sys.version_info < (3, 12) and typing.is_typeddict(hint):  # it takes only that of `typing_extensions`
        return copies.get(hint) or _copy(hint, copies)
    if (get_origin(hint) or hint) is Collection:
        return _substituted(GenericAlias(list, get_args(hint) or Any), copies)
    inner = tuple(_substituted(each, copies) for each in get_args(hint))
    if all(new is old for new, old in zip(inner, get_args(hint), strict=True)):
        return hint
    origin: Any = typing.Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[inner if len(inner) > 1 else inner[0]]


def _copy(original: Any, copies: dict[type, Any]) -> Any:
    """Its fields are added last, because they may refer to the class itself."""
    copy = copies[original] = typing_extensions.TypedDict(original.__name__, {})  # type: ignore[operator]
    for name in vars(original).keys() & {"__required_keys__", "__pydantic_config__"}:
        setattr(copy, name, getattr(original, name))
    fields = typing_extensions.get_type_hints(original, include_extras=True)
    copy.__annotations__ = {name: _substituted(each, copies) for name, each in fields.items()}
    return copy
