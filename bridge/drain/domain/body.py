"""Reads a message's body as one JSON object, and changes no value in it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import DecimalException
from typing import Any

import orjson

from bridge.jobs import exact

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
ABSENT: Any = object()

_TOO_DEEP = f"the body is nested more than {MAX_DEPTH} levels deep"
_JSON_TYPES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class Malformed(Exception):
    """The body is unusable. The text describes the dead letter, so it must not quote the body."""


@dataclass(frozen=True, slots=True)
class Body:
    content: bytes  # the job, as UTF-8
    job: dict[str, Any]  # the same, with numbers in a form that compares as JSON does
    whole: dict[str, Any]  # the job, or the wrapper around it


def parse_body(content: Callable[[], bytes], path: str | None = None) -> Body:
    """Calls `content` for the bytes. Raises Malformed if they cannot be had, or hold no JSON object."""
    try:
        return _read(content(), path)
    except UnicodeError:
        raise Malformed("the body is not UTF-8 or UTF-16 text") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Malformed(f"the body is not JSON: {error.msg.removesuffix(' at')} at {where}") from None
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except exact.NotANumber as error:
        raise Malformed(f"the body is not JSON: {error} is not a JSON value") from None
    except (ValueError, DecimalException):
        raise Malformed("the body holds a number too long to read") from None
    except TypeError:
        raise Malformed("the body holds a value that has no JSON form") from None


def fingerprint(job: dict[str, Any], ignored: Iterable[str] = ()) -> str:
    """Returns a digest that is the same for all bodies that are equal as JSON."""
    for path in ignored:
        job = _without(job, path)
    text = json.dumps(job, sort_keys=True, separators=(",", ":"), default=lambda number: ["\0", str(number)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def field_at(value: Any, path: str) -> Any:
    """Returns the field named `path`. Failing that, it follows the dots, or returns ABSENT."""
    if not isinstance(value, dict):
        return ABSENT
    first, dot, rest = path.partition(".")
    return field_at(value.get(first), rest) if dot and path not in value else value.get(path, ABSENT)


def with_fields(content: bytes, fields: Mapping[str, str]) -> bytes:
    """Adds fields to a JSON object without touching the rest of its text."""
    if not fields:
        return content
    rest = content.rstrip()[:-1].rstrip()
    return rest + (b"" if rest.endswith(b"{") else b",") + json.dumps(fields).encode()[1:]


def _read(data: bytes, path: str | None) -> Body:
    if len(data) > MAX_BYTES:
        raise Malformed("the body is larger than 16 MiB")
    if data.startswith(b"@\x06string"):
        raise Malformed("the body is in the old .NET binary-XML wrapper; send it as a stream or as bytes")
    encoding = json.detect_encoding(data)
    text, whole = _object_in(data.decode(encoding), "the body")
    if path is None:
        unchanged = encoding == "utf-8" and data.lstrip()[:1] == b"{"
        return Body(data if unchanged else text.encode(), whole, whole)
    if field_at(whole, path) is ABSENT:
        raise Malformed(f"the body has no field {path!r}, which BRIDGE_BODY_PATH names")
    verbatim = exact.loads_verbatim(text)
    text, job = _object_in(orjson.dumps(field_at(verbatim, path)).decode(), f"the field {path!r}")
    return Body(text.encode(), job, whole)


def _object_in(text: str, what: str) -> tuple[str, dict[str, Any]]:
    if not text or text.isspace():
        raise Malformed(f"{what} is empty")
    value = exact.loads_comparable(text)
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n").startswith("{"):  # encoded twice
        text = value.removeprefix("\ufeff")
        value = exact.loads_comparable(text)
    if not isinstance(value, dict):
        raise Malformed(f"{what} is {_JSON_TYPES.get(type(value), 'a number')}, not a JSON object")
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(value)
    return text, value


def _check_depth(value: dict[str, Any]) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [child for child in children_of(level) if isinstance(child, dict | list)]
    if level:
        raise Malformed(_TOO_DEEP)


def children_of(values: list[Any]) -> list[Any]:
    containers = (value for value in values if isinstance(value, dict | list))
    return [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]


def _without(job: dict[str, Any], path: str) -> dict[str, Any]:
    first, _, rest = path.partition(".")
    if path not in job and isinstance(job.get(first), dict):
        return job | {first: _without(job[first], rest)}
    return {name: value for name, value in job.items() if name != path}
