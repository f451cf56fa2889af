"""Gives application properties their JSON values. Times and durations become ISO 8601 text."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from bridge.drain.domain.body import Malformed

# The descriptors that .NET puts on the types that AMQP lacks.
DATETIME_OFFSET = b"com.microsoft:datetime-offset"
TIMESPAN = b"com.microsoft:timespan"
URI = b"com.microsoft:uri"

_TICKS_PER_SECOND = 10_000_000
_TICKS_AT_1970 = 621_355_968_000_000_000  # .NET counts from the year 1


class Timestamp(int):
    """Milliseconds since 1970. It prints as a plain number, because stored digests were made from that."""

    __slots__ = ()


class Undecodable(bytes):
    """Stands in for a value that could not be decoded, and holds its AMQP encoding."""


def json_value(value: Any) -> Any:
    """Raises Malformed if the property has none."""
    descriptor = getattr(value, "descriptor", None)
    match value:
        case Undecodable() | list() | dict():
            raise Malformed("the property holds an AMQP value that the bridge cannot read")
        case Timestamp():
            return _time(_TICKS_AT_1970 + value * _TICKS_PER_SECOND // 1000)
        case int() if descriptor == DATETIME_OFFSET:
            return _time(value)
        case int() if descriptor == TIMESPAN:
            return _duration(value)
        case float() if not math.isfinite(value):
            raise Malformed("the property holds NaN or infinity, which JSON lacks")
        case int() | float():
            return plain_number(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return value.decode(errors="surrogateescape")
    return str(value)


def plain_number(value: float) -> float:
    """Drops the AMQP type from a decoded number, because JSON is written only from Python's own types."""
    if isinstance(value, bool):
        return value
    return int(value) if isinstance(value, int) else float(value)


def _time(ticks: int) -> str:
    seconds, fraction = divmod(ticks, _TICKS_PER_SECOND)
    try:
        at = datetime(1, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    except OverflowError:
        raise Malformed("the property holds a time outside the years 1 to 9999") from None
    return at.isoformat().replace("+00:00", f"{_decimals(fraction)}Z")


def _duration(ticks: int) -> str:
    seconds, fraction = divmod(abs(ticks), _TICKS_PER_SECOND)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = "".join(f"{count}{unit}" for count, unit in ((hours, "H"), (minutes, "M")) if count)
    if seconds or fraction or not ticks:
        clock += f"{seconds}{_decimals(fraction)}S"
    return ("-P" if ticks < 0 else "P") + (f"{days}D" if days else "") + (f"T{clock}" if clock else "")


def _decimals(ticks: int) -> str:
    return f".{ticks:07}".rstrip("0") if ticks else ""
