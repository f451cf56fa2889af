"""Formats times and durations for operators, and parses the durations that they type."""

import re
from datetime import UTC, datetime

from bridge.errors import BridgeError

_UNITS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1}


def utc_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def format_duration(seconds: float) -> str:
    """Uses the largest unit that gives 2 or more, so 90 seconds is "90 s" and 180 is "3 min"."""
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 2 * length), "s")
    return f"{max(0, seconds) / _UNITS[unit]:.0f} {unit}"


def parse_duration(text: str) -> float:
    """A number with no unit is refused: reading it as seconds when days were meant would purge too much."""
    part = rf"(\d+(?:\.\d+)?) *({'|'.join(_UNITS)}) *"
    words = text.strip().lower()
    if not re.fullmatch(f"(?:{part})+", words):
        raise BridgeError(f"{text!r} is not an age: give a number and its unit, as in 90s, 15m, 2h or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, words))
