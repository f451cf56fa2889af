"""Reads and writes callers' JSON so that no number changes on the way."""

import hashlib
import json
import sys
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from bridge import exact_json
from bridge.exact_json import MAX_DEPTH, Number
from bridge.queue.errors import ApiError

_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])


def parse(body: bytes) -> Any:
    try:
        return exact_json.loads_exact(body)
    except UnicodeDecodeError:
        raise ApiError(422, "body: not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise ApiError(422, f"body: not JSON ({error})") from None
    except RecursionError:
        raise ApiError(422, f"body: more than {MAX_DEPTH} levels deep") from None


def encode(value: Any, field: str, levels: int = MAX_DEPTH) -> str:
    """Writes parsed JSON as text that either database can hold."""
    try:
        text = exact_json.dumps(value).decode()
    except (TypeError, ValueError, RecursionError):
        text = None
    if (text is None or len(text) > 2 * levels) and exact_json.is_deeper_than(value, levels):
        raise ApiError(422, f"{field}: more than {MAX_DEPTH} levels deep")
    if text is None:
        raise ApiError(422, f"{field}: holds a lone surrogate or a number out of range")
    return text


def canonical(value: Any) -> bytes:
    """Equal for values that are equal as floats. Stored receipts depend on it. Call `encode` first."""
    return exact_json.dumps_sorted(value, _rounded)


def exact_digest(value: Any) -> str:
    """Unlike `canonical`, it tells apart numbers that round to one float, such as huge sums of money."""
    return hashlib.sha256(exact_json.dumps_sorted(value, _unrounded)).hexdigest()[:16]


def _rounded(number: Number) -> str:
    """Stored receipts spell a large float as Python does, and any other as `dumps` does."""
    rounded = float(number)
    return repr(rounded) if abs(rounded) >= 1 else exact_json.dumps(rounded).decode()


def _unrounded(number: Number) -> str:
    """One form for all spellings of a value, such as 10.5 and 10.50."""
    if len(number.text) <= sys.float_info.dig and abs(number) >= sys.float_info.min:
        return _rounded(number)
    value = _UNROUNDED.normalize(_UNROUNDED.create_decimal(number.text))
    return _rounded(number) if value == Decimal(repr(number)) else str(value)
