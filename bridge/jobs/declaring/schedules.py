"""Reads a recurring job's `cron` and `timezone`, as people type them, into what cronsim and zoneinfo take."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from bridge.errors import BridgeError

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
    "@minutely": "* * * * *",
}
_DAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"]
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_FIVE_FIELDS = "minute, hour, day, month, weekday"

# Each of these names only half the year, or more than one region, so it is refused with a suggestion.
_ABBREVIATIONS = {
    "America/New_York": "et edt eastern",
    "America/Chicago": "ct cst cdt central",
    "America/Denver": "mt mdt mountain",
    "America/Los_Angeles": "pt pst pdt pacific",
    "Europe/London": "bst",
    "Europe/Berlin": "cest",
    "Asia/Kolkata": "ist",
    "Asia/Tokyo": "jst",
    "Australia/Sydney": "aest aedt",
}


def read(cron: object, timezone: object) -> tuple[str | None, str]:
    """An expression that cronsim takes, and an IANA name. Raises `BridgeError`."""
    zone = None if timezone is None else _zone(str(timezone))
    if cron is None:
        return None, zone or "UTC"
    if not isinstance(cron, str):
        raise BridgeError(f"cron must be text such as '*/5 * * * *', not {type(cron).__name__}")
    expression = cron
    if prefix := re.match(r"(?i)\s*(?:CRON_)?TZ\s*=\s*(\S+)", cron):
        expression, named = cron[prefix.end() :], _zone(prefix[1].strip("\"'"))
        if zone not in (None, named):
            raise BridgeError(f"cron names the time zone {named}, and timezone names {zone}; keep one")
        zone = named
    try:
        expression = _expression(expression.split())
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        six = len(expression.split()) == 6 and "Bad" in str(error)
        advice = f" (six fields are second, {_FIVE_FIELDS})" if six else ""
        raise BridgeError(
            f"bad cron expression {cron!r}: {str(error) or 'it never matches'}{advice}"
        ) from None
    return expression, zone or "UTC"


def _expression(fields: list[str]) -> str:
    if fields and fields[0].startswith("@"):
        if expression := _SHORTHANDS.get(" ".join(fields).lower()):
            return expression
        raise CronSimError(f"the shorthands are {', '.join(_SHORTHANDS)}; for an interval, write */5 * * * *")
    fields = re.sub(r" ?([,-]) ?", r"\1", " ".join(fields).replace("\N{EN DASH}", "-")).split()
    if len(fields) not in (5, 6):
        raise CronSimError(
            f"it has {len(fields)} fields; give five ({_FIVE_FIELDS}), or six with seconds first"
        )
    if len(fields) == 6 and "?" in fields:
        _refuse_other_dialects(fields)
    *seconds_and_minutes, hour, day, month, weekday = fields
    day, weekday = ("*" if each == "?" else each for each in (day, weekday))
    time = [*(_rising(each, 0, 59) for each in seconds_and_minutes), _rising(hour, 0, 23)]
    return " ".join(
        [*time, _rising(day, 1, 31), _rising(month, 1, 12, _MONTHS), _rising(weekday, 0, 7, _DAYS)]
    )


def _refuse_other_dialects(fields: list[str]) -> None:
    """Six fields with `?` come from AWS, Quartz or Spring, which read the same text differently."""
    if "?" in (fields[2], fields[4]):
        raise CronSimError(
            "it ends with a year, as on AWS; leave the year out, and give weekdays by name, such as MON-FRI"
        )
    if re.search(r"(?<![#/\d])\d", fields[5]):
        raise CronSimError(
            "weekday 1 is Sunday in Quartz and Monday in cron; name the weekdays, or write * in place of ?"
        )


def _short_names(field: str, names: Sequence[str]) -> str:
    """`Monday` and `Tues` become `Mon` and `Tue`."""

    def shorten(word: re.Match[str]) -> str:
        return word[0][:3] if any(name.startswith(word[0].lower()) for name in names) else word[0]

    return re.sub(r"[A-Za-z]{4,}", shorten, field)


def _rising(field: str, lowest: int, highest: int, names: Sequence[str] = ()) -> str:
    """cronsim takes only rising ranges, so the hours `22-2` become `22-23,0-2`."""
    numbers = {name[:3]: number for number, name in enumerate(names, lowest)}

    def split(term: str) -> str:
        if (step := term.partition("/")[2]).isdecimal() and int(step) > highest + 1:
            raise CronSimError(
                f"a step starts again after {highest}, so {term} is not every {step}; list the times instead"
            )
        ends = [int(each) if each.isdecimal() else numbers.get(each.lower()) for each in term.split("-")]
        match ends:
            case [int(first), int(last)] if first > last:
                return f"{first}-{highest},{lowest}-{last}"
        return term

    return ",".join(map(split, _short_names(field, names).split(",")))


def _zone(typed: str) -> str:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(typed).key
    name = "_".join(re.sub(r"\s*/\s*", "/", typed).lower().split())
    if name in ("utc", "z"):
        return "UTC"
    if offset := re.fullmatch(r"(?:utc|gmt)?_?([+-])_?(\d\d?)(?::?00)?", name):
        name = f"etc/gmt{'-' if offset[1] == '+' else '+'}{int(offset[2])}"  # IANA reverses the sign
    zones = _zones()
    if name in zones:
        return zones[name]
    meant = [zone for zone, words in _ABBREVIATIONS.items() if name.partition("_")[0] in words.split()]
    close = meant or [zones[each] for each in difflib.get_close_matches(name, zones, 1, 0.8)]
    advice = f"did you mean {close[0]}?" if close else "use an IANA name like Europe/Berlin"
    raise BridgeError(f"unknown timezone {typed!r}; {advice}")


@functools.cache
def _zones() -> dict[str, str]:
    """By name in lower case, and by city alone where no two zones share it."""
    names = available_timezones()
    regions = ("Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Indian/", "Pacific/")
    cities = [(name.rpartition("/")[2].lower(), name) for name in names if name.startswith(regions)]
    counts = Counter(city for city, _ in cities)
    return {city: name for city, name in cities if counts[city] == 1} | {name.lower(): name for name in names}
