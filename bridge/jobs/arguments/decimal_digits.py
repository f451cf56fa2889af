"""Gives a `Decimal` or `int` argument the digits that were sent, and leaves other numbers plain floats.

Only pydantic knows which number ends up in a Decimal, and it makes one from `str(number)`. So a trial
validation notes which numbers are asked for their text, and the real one is given those as Decimals.
A number that a float spells as it was sent needs no trial, and stays a float in `float | Decimal`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any, Self

from bridge.exact_json import Number

# .NET writes a whole decimal with a fraction of zeros, and a float would round one that is this long.
LONG_WHOLE_NUMBER = re.compile(rb"\.(?<=[0-9]{16}\.)0+(?![0-9eE])")


class _Probe(Number):
    asked = False

    def __str__(self) -> str:
        self.asked = True
        return self.text

    def __deepcopy__(self, _memo: object) -> Self:
        return self


def as_sent(number: float) -> str:
    return number.text if isinstance(number, Number) else repr(number)


def shortest(number: float) -> str:
    """The same for equal numbers, such as 10.5 and 10.50."""
    sent = as_sent(number)
    if Decimal(sent) == Decimal(repr(number)):
        return repr(number)
    return str(Decimal(sent).normalize(Context(prec=len(sent))))


def restore(args: Any, validate: Callable[[Any], dict[str, Any]], spell: Callable[[float], str]) -> Any:
    """`args` from `loads_exact`, with a Decimal wherever `validate` wants one and plain numbers elsewhere."""
    probes: list[_Probe] = []

    def probe(number: float) -> _Probe:
        probes.append(_Probe(spell(number)))
        return probes[-1]

    trial = _map_exact_floats(args, probe)
    if not probes:
        return trial
    with suppress(Exception):  # the real validation says what is wrong
        for value in validate(trial).values():
            if isinstance(value, Iterator):  # an `Iterable` is validated only as it is read
                list(value)
    numbers = (Decimal(each.text) if each.asked else _plain(each) for each in probes)
    return _map_exact_floats(args, lambda _: next(numbers))


def with_whole_numbers(args: Any) -> Any:
    """`args` from `loads_exact`, with an int for each whole number that a float would round."""
    return _map_exact_floats(args, _plain)


def _plain(number: Number) -> float:
    whole = int(Decimal(number.text)) if LONG_WHOLE_NUMBER.search(number.text.encode()) else number
    return float(number) if whole == number else whole


def _map_exact_floats(value: Any, change: Callable[[Number], object]) -> Any:
    match value:
        case Number():
            return float(value) if value.text == repr(value) else change(value)
        case list():
            return [_map_exact_floats(each, change) for each in value]
        case dict():
            return {name: _map_exact_floats(each, change) for name, each in value.items()}
    return value
