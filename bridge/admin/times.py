"""Times and durations, as operators read and type them."""

import re
from datetime import UTC, datetime

from bridge.errors import BridgeError

_UNITS = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def span(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 2 * length), "s")
    return f"{max(0, seconds) / _UNITS[unit]:.0f} {unit}"


def parse_span(text: str) -> float:
    """A bare number is refused: taking days for seconds would purge too much."""
    part = rf"(\d+(?:\.\d+)?) *({'|'.join(_UNITS)}) *"
    words = text.strip().lower()
    if not re.fullmatch(f"(?:{part})+", words):
        raise BridgeError(f"{text!r} is not an age: give a number and its unit, as in 90s, 15m, 2h or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, words))
