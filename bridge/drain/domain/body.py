"""Reads a message's body as text or as JSON, and changes no value in it."""

import gzip
import hashlib
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable
from decimal import DecimalException
from typing import Any, NamedTuple

from bridge import exact_json
from bridge.exact_json import MAX_DEPTH

MAX_BYTES = 16 * 1024 * 1024
ABSENT: Any = object()
# What reading or writing a body can raise. `malformed` words each of them.
UNREADABLE = (ValueError, DecimalException, RecursionError, TypeError)

_GZIP = b"\x1f\x8b"
_TOO_DEEP = f"the body is nested more than {MAX_DEPTH} levels deep"
_JSON_TYPES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class Malformed(Exception):
    """The message is unusable. The text describes the dead letter, so it must not quote the body."""


class Json(NamedTuple):
    value: Any
    text: str | None = None  # as the producer wrote it, unless the value is a part of a larger text


def malformed(error: Exception) -> Malformed:
    match error:
        case Malformed():
            return error
        case UnicodeError():
            return Malformed("the body is not UTF-8 or UTF-16 text")
        case json.JSONDecodeError():
            where = f"line {error.lineno}, column {error.colno}"
            return Malformed(f"the body is not JSON: {error.msg.removesuffix(' at')} at {where}")
        case RecursionError():
            return Malformed(_TOO_DEEP)
        case exact_json.NotANumber():
            return Malformed(f"the body is not JSON: {error} is not a JSON value")
        case TypeError():
            return Malformed("the body holds a value that has no JSON form")
    return Malformed("the body holds a number too long to read")


def unpacked(data: bytes, content_encoding: str, longest: int = MAX_BYTES) -> bytes:
    """It unpacks no more than one byte past `longest`."""
    if data.startswith(_GZIP) and is_gzip(content_encoding):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(longest + 1)
        except (OSError, EOFError, zlib.error):
            raise Malformed("the body's gzip data is damaged or cut short") from None
    if len(data) > MAX_BYTES:
        raise Malformed("the body is larger than 16 MiB")
    return data


def is_gzip(content_encoding: str) -> bool:
    return content_encoding.strip().lower() in ("gzip", "x-gzip")


def decoded(data: bytes) -> str:
    if data.startswith(b"@") and _is_binary_xml(data):
        raise Malformed("the body is in the old .NET binary-XML wrapper; send it as a stream or as bytes")
    if data.startswith(_GZIP):
        raise Malformed("the body is gzip data, but the message's content_encoding is not gzip")
    return data.decode(json.detect_encoding(data))


def _is_binary_xml(data: bytes) -> bool:
    """DataContractSerializer writes `@`, the length of a type's name, the name and a namespace record."""
    end = 2 + int.from_bytes(data[1:2])
    return data.startswith(b"@\x06string") or (
        data[end : end + 1] in (b"\x08", b"\x09") and bool(re.fullmatch(rb"[\w.\x80-\xff-]+", data[2:end]))
    )


def parse(text: str, loads: Callable[[str], Any] = exact_json.loads_verbatim) -> Json:
    """The value is ABSENT if the text is empty."""
    if not text or text.isspace():
        return Json(ABSENT)
    value = loads(text)
    if is_encoded_object(value):
        text = value.removeprefix("\ufeff")
        value = loads(text)
    if text.count("{") + text.count("[") > MAX_DEPTH and exact_json.is_deeper_than(value):
        raise Malformed(_TOO_DEEP)
    return Json(value, text)


def is_encoded_object(value: Any) -> bool:
    """Some producers encode their JSON twice."""
    return isinstance(value, str) and value.lstrip("\ufeff \t\r\n").startswith("{")


def as_object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Malformed(f"{what} is {json_type_of(value)}, not a JSON object")
    return value


def json_type_of(value: Any) -> str:
    return "empty" if value is ABSENT else _JSON_TYPES.get(type(value), "a number")


def fingerprint(value: Any, ignored: Iterable[str] = ()) -> str:
    """Returns a digest that is the same for all values that are equal as JSON."""
    for path in ignored if isinstance(value, dict) else ():
        value = _without(value, path)
    return digest_of(_CANONICAL.encode(exact_json.comparable(value)).encode())


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def field_at(value: Any, path: str) -> Any:
    """Returns the field named `path`. Failing that, it follows the dots, or returns ABSENT."""
    if not isinstance(value, dict):
        return ABSENT
    first, dot, rest = path.partition(".")
    return field_at(value.get(first), rest) if dot and path not in value else value.get(path, ABSENT)


def with_fields(content: bytes, fields: bytes) -> bytes:
    """Adds the fields of one JSON object to another, without touching the rest of its text."""
    if fields == b"{}":
        return content
    rest = content.rstrip()[:-1].rstrip()
    return rest + (b"" if rest.endswith(b"{") else b",") + fields[1:]


def _without(job: dict[str, Any], path: str) -> dict[str, Any]:
    first, _, rest = path.partition(".")
    if path not in job and isinstance(job.get(first), dict):
        return job | {first: _without(job[first], rest)}
    return {name: value for name, value in job.items() if name != path}


_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=lambda exact: ["\0", str(exact)])
