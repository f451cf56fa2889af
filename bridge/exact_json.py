"""Reads and writes JSON so that no number loses a digit."""

import json
import math
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any, NoReturn

import msgspec
from msgspec import Raw

MAX_DEPTH = 100  # of a message's body, a job request and a result
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)

_LONGEST_INTEGER = 4000  # digits; Python workers cannot read many more
# A large body holds the most numbers when they are short. Then they repeat, and can share one object.
_LARGE_BYTES = 2**20
_SHARED_NUMBERS = 2**16
_OUT_OF_RANGE = object()


class Number(float):
    """A float that keeps the text from which it was read, and is written as that text."""

    __slots__ = ("text",)  # a body may hold millions of them

    def __init__(self, text: str) -> None:
        self.text = text


class NotANumber(ValueError):
    """The text holds NaN or Infinity, which JSON does not allow."""


def dumps(value: Any) -> bytes:
    """A `Raw` is JSON that is written already. Raises TypeError or ValueError for what has no JSON form."""
    return _ENCODER.encode(value)


def dumps_sorted(value: Any, spell: Callable[[Number], str]) -> bytes:
    """Sorts the keys of every object, and writes each Number as `spell` says."""
    return msgspec.json.encode(value, enc_hook=lambda number: Raw(spell(number)), order="sorted")


def loads(data: str | bytes) -> Any:
    """The quickest reader, for JSON whose fractions may be rounded to floats. Raises ValueError."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def loads_exact(data: bytes) -> Any:
    """Gives a Number wherever a float would be written another way.

    A number out of range becomes a value that `dumps` refuses, so that it spoils only its part of the text.
    """
    decoder = _EXACT
    if len(data) >= _LARGE_BYTES:
        shared = lru_cache(_SHARED_NUMBERS)(_read_float)
        decoder = _exact_decoder(lambda text: shared(text))  # other threads get a turn only in Python code
    return decoder.decode(data.decode("utf-8-sig"))


def loads_verbatim(text: str) -> Any:
    """Gives a Number for all but integers, however large it is."""
    return _VERBATIM.decode(text)


def loads_comparable(text: str) -> Any:
    """Equal numbers come out equal. Stored fingerprints are made from the result, so it must never change."""
    return _COMPARABLE.decode(text)


def comparable(value: Any) -> Any:
    """Makes of what `loads_verbatim` gave what `loads_comparable` would have given."""
    return msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=lambda n: _read_comparable(n.text))


def is_deeper_than(value: Any, levels: int = MAX_DEPTH) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    while level and levels:
        level, levels = [each for each in children_of(level) if isinstance(each, dict | list)], levels - 1
    return bool(level)


def children_of(values: list[Any]) -> list[Any]:
    containers = (value for value in values if isinstance(value, dict | list))
    return [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]


def _write_number(number: Any) -> Raw:
    if not isinstance(number, Number):
        raise TypeError(f"a {type(number).__name__} has no JSON form")
    return Raw(number.text)


def _read_float(text: str) -> object:
    number = float(text)
    if not math.isfinite(number):
        return _OUT_OF_RANGE
    # Libraries disagree on whether a large float has a plus in its exponent.
    return number if repr(number) == text and "e+" not in text else Number(text)


def _read_integer(text: str) -> object:
    return int(text) if len(text) <= _LONGEST_INTEGER else _OUT_OF_RANGE


def _read_comparable(text: str) -> int | float | Decimal:
    """One form for each value, however it is written: 1, 1.0 and 1e0 are the same."""
    quick = float(text)
    if len(text) < 16 and "e" not in text.lower():
        return int(quick) if quick.is_integer() else quick
    exact = Decimal(text).normalize(_UNROUNDED)
    if exact.adjusted() < 100 and exact == exact.to_integral_value():
        return int(exact)
    return quick if Decimal(repr(quick)) == exact else exact


def _refuse(constant: str) -> NoReturn:
    raise NotANumber(constant)


def _exact_decoder(read_float: Callable[[str], object]) -> json.JSONDecoder:
    return json.JSONDecoder(parse_float=read_float, parse_int=_read_integer, parse_constant=_read_float)


_ENCODER = msgspec.json.Encoder(enc_hook=_write_number)
_EXACT = _exact_decoder(_read_float)
_VERBATIM = json.JSONDecoder(
    parse_float=Number,
    parse_int=lambda text: Number(text) if text == "-0" else int(text),
    parse_constant=_refuse,
)
_COMPARABLE = json.JSONDecoder(parse_float=_read_comparable, parse_constant=_refuse)
