"""Reads and adjusts pydantic's core schema of a job's arguments."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import core_schema

Node = Mapping[str, Any]

_INNER = ("schema", "choices", "fields", "steps", "definitions")  # how the keys of inner schemas end


class Types(NamedTuple):
    """The types of the nodes in one parameter's schema."""

    outermost: str  # inside any default, `| None` or validator
    all: set[str]


def nodes(schema: Any, by_ref: Mapping[str, Node] = {}) -> Iterator[Node]:
    """A schema and those inside it. A reference is followed if it is in `by_ref`."""
    seen, waiting = set(), [schema]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if _is_node(each):
            yield each
            waiting += [value for key, value in each.items() if key.endswith(_INNER)]
            waiting.append(by_ref.get(each.get("schema_ref", "")))
        elif isinstance(each, dict | list | tuple):
            waiting += each.values() if isinstance(each, dict) else each


def types_by_parameter(schema: Node) -> dict[str | None, Types]:
    """`None` stands for `**keywords`."""
    by_ref = {each["ref"]: each for each in nodes(schema) if "ref" in each}
    shape = next(each for each in nodes(schema.get("schema", schema), by_ref) if "fields" in each)
    fields = shape["fields"] | {None: shape.get("extras_schema", core_schema.any_schema())}
    return {
        name: Types(_unwrapped(field)["type"], {each["type"] for each in nodes(field, by_ref)})
        for name, field in fields.items()
    }


def field_names(schema: Node) -> set[str]:
    """The names and aliases of all fields, at any depth."""
    names: list[Any] = []
    for each in nodes(schema):
        names += [each.get("name"), each.get("validation_alias")]
        if isinstance(each.get("fields"), dict):
            names += each["fields"]
    return set(_texts(names))


def member_names(schema: Node) -> set[str]:
    """What pydantic calls the members of unions in an error's location: types, classes and tags."""
    names: list[Any] = []
    for each in nodes(schema):
        names += [each["type"], f"constrained-{each['type']}", getattr(each.get("cls"), "__name__", None)]
        if each["type"] == "tagged-union":
            names += each["choices"]
    return set(_texts(names))


def runs_python(node: Node) -> bool:
    """Whether validating it may call a function or a backtracking pattern, either of which may never end."""
    return bool(
        any(node.get(key) for key in ("function", "custom_init", "post_init", "missing"))
        or callable(node.get("discriminator"))
        or node.get("default_factory") not in (None, list, dict, set)
        or isinstance(node.get("pattern"), re.Pattern)
        or "python-re" in (node.get("regex_engine"), node.get("config", {}).get("regex_engine"))
    )


def adjusted(schema: Any) -> Any:
    """A copy in which a default of None allows null, and a union tries a Decimal before other numbers."""
    if isinstance(schema, list):
        return list(map(adjusted, schema))
    if not isinstance(schema, dict):
        return schema
    if not _is_node(schema):
        return {name: adjusted(each) for name, each in schema.items()}
    if schema["type"] == "model":  # it has a validator of its own, which pydantic reuses
        return schema
    copy = {key: adjusted(each) if key.endswith(_INNER) else each for key, each in schema.items()}
    if copy["type"] == "default" and copy.get("default", ...) is None and not _takes_null(copy["schema"]):
        copy["schema"] = core_schema.nullable_schema(copy["schema"])
    if copy["type"] == "union" and copy.get("mode") != "left_to_right":
        _put_decimal_first(copy["choices"])
    return copy


def _unwrapped(schema: Node) -> Node:
    inner = schema.get("json_schema") or schema.get("schema")
    return _unwrapped(inner) if inner else schema


def _takes_null(schema: Node) -> bool:
    if "function" in schema and "schema" in schema:  # a validator around the type
        return _takes_null(schema["schema"])
    return schema["type"] in ("nullable", "any")


def _put_decimal_first(choices: list[Any]) -> None:
    """Text fits every kind of number, and only a Decimal keeps all its digits."""
    types = [each["type"] if _is_node(each) else None for each in choices]
    if "decimal" in types:
        first = next(place for place, each in enumerate(types) if each in ("int", "float", "decimal"))
        choices.insert(first, choices.pop(types.index("decimal")))


def _is_node(value: Any) -> bool:
    """Any other dictionary in a schema holds fields or choices by name."""
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _texts(values: list[Any]) -> Iterator[str]:
    for each in values:
        if isinstance(each, list):  # an alias can be a path, or a choice of paths
            yield from _texts(each)
        elif isinstance(each, str):
            yield each
