"""Reads JSON so that no number loses a digit."""

import json
import math
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any, NoReturn

import orjson

_LONGEST_INTEGER = 4000  # digits; Python workers cannot read many more
# A large body holds the most numbers when they are short. Then they repeat, and can share one object.
_LARGE_BYTES = 2**20
_SHARED_NUMBERS = 2**16
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


class ExactFloat(float):
    """A number that a float would not spell the same way."""

    __slots__ = ("text",)  # a body may hold millions of them
    text: str


class LongInteger(int):
    """Too long for orjson, which hands a subclass to its `default`."""


class OutOfRange:
    """Left in place of a number, so that in a bulk submit only its own job is refused."""


class NotANumber(ValueError):
    """The text holds NaN or Infinity, which JSON does not allow."""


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


def _read_comparable(text: str) -> int | float | Decimal:
    """One form for each value, however it is written: 1, 1.0 and 1e0 are the same."""
    quick = float(text)
    if len(text) < 16 and "e" not in text.lower():
        return int(quick) if quick.is_integer() else quick
    exact = Decimal(text).normalize(_EXACT)
    if exact.adjusted() < 100 and exact == exact.to_integral_value():
        return int(exact)
    return quick if Decimal(repr(quick)) == exact else exact


def _refuse(constant: str) -> NoReturn:
    raise NotANumber(constant)


def _exact_decoder(read_float: Callable[[str], object]) -> json.JSONDecoder:
    return json.JSONDecoder(parse_float=read_float, parse_int=_read_integer, parse_constant=_read_float)


_COMPARABLE = json.JSONDecoder(parse_float=_read_comparable, parse_constant=_refuse)
_VERBATIM = json.JSONDecoder(parse_float=orjson.Fragment, parse_int=orjson.Fragment)
_DECODER = _exact_decoder(_read_float)


def loads(raw: bytes) -> Any:
    decoder = _DECODER
    if len(raw) >= _LARGE_BYTES:
        shared = lru_cache(_SHARED_NUMBERS)(_read_float)
        decoder = _exact_decoder(lambda text: shared(text))  # other threads get a turn only in Python code
    return decoder.decode(raw.decode("utf-8-sig"))


def loads_comparable(text: str) -> Any:
    """Equal numbers come out equal. Stored fingerprints are made from the result, so it must never change."""
    return _COMPARABLE.decode(text)


def loads_verbatim(text: str) -> Any:
    """Each number comes out in a form that `orjson.dumps` writes exactly as it was read."""
    return _VERBATIM.decode(text)
