"""Writes users' values as JSON."""

import json

from pydantic_core import to_jsonable_python

_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_jsonable_python
)


def encode(value: object) -> bytes:
    """Writes JSON, also of dates, models and dataclasses. Raises `ValueError` or `TypeError` otherwise."""
    return _ENCODER.encode(value).encode()
