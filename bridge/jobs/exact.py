"""Reads JSON so that no number loses a digit."""

import json
import math
from typing import Any

_LONGEST_INTEGER = 4000  # digits; Python workers cannot read many more


class ExactFloat(float):
    """A number that a float would not spell the same way."""

    text: str


class LongInteger(int):
    """Too long for orjson, which hands a subclass to its `default`."""


class OutOfRange:
    """Left in place of a number, so that in a bulk submit only its own job is refused."""


def _read_float(text: str) -> float | OutOfRange:
    number = float(text)
    if not math.isfinite(number):
        return OutOfRange()
    if repr(number) == text:
        return number
    exact = ExactFloat(number)
    exact.text = text
    return exact


def _read_integer(text: str) -> int | OutOfRange:
    if len(text) < 19:
        return int(text)
    return LongInteger(text) if len(text) <= _LONGEST_INTEGER else OutOfRange()


_DECODER = json.JSONDecoder(parse_float=_read_float, parse_int=_read_integer, parse_constant=_read_float)


def loads(raw: bytes) -> Any:
    return _DECODER.decode(raw.decode("utf-8-sig"))
