"""Writes users' values as JSON."""

import json
from functools import partial

from pydantic_core import to_jsonable_python

_encoder = partial(json.JSONEncoder, allow_nan=False, separators=(",", ":"), default=to_jsonable_python)
_ENCODER = _encoder(ensure_ascii=False)

encode_ascii = _encoder().encode  # for a database whose character set we do not choose


def encode(value: object) -> bytes:
    """Writes JSON, also of dates, models and dataclasses. Raises `ValueError` or `TypeError` otherwise."""
    return _ENCODER.encode(value).encode()
