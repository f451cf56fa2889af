"""Reads the routes file into plain tables, and fills in `${NAME}` from the environment."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bridge.drain.domain.template import escape

Table = dict[str, Any]

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# In a template, `$${` is a dollar sign before a field, and `${{` is one before a brace.
_DOLLAR = re.compile(rf"\$\$(?=\{{)|{_VARIABLE.pattern}|\$\{{(?!\{{)")
_HOW_TO_BEGIN = "begin each route with a line such as [routes.orders]"
_HOW_TO_BEGIN_A_DESTINATION = "begin each destination with a line such as [destinations.invoices]"
_HOW_TO_WRITE_A_DOLLAR = (
    "write a field as {payload.id}, a variable as ${NAME}, and a dollar sign before a field as $${payload.id}"
)


class _WrittenNumber(Decimal):
    """Prints as the file has it, where a plain Decimal would turn 0.0000001 into 1E-7."""

    def __init__(self, text: str) -> None:
        self._text = text.replace("_", "").removeprefix("+")  # JSON allows neither

    def __str__(self) -> str:
        return self._text


class Tables(NamedTuple):
    """By name."""

    routes: dict[str, Table]
    destinations: dict[str, Table]


def read_tables(path: Path) -> Tables:
    """Raises ValueError."""
    try:
        data = path.read_bytes()
        document = tomllib.loads(data.decode(json.detect_encoding(data)), parse_float=_WrittenNumber)
    except OSError as error:
        raise ValueError(f"cannot read the routes file: {error.strerror}") from None
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    routes, destinations = document.pop("routes", None), document.pop("destinations", {})
    if document:
        raise ValueError(f"{next(iter(document))!r} is outside any route; {_HOW_TO_BEGIN}")
    if not (routes and isinstance(routes, dict)):
        raise ValueError(f"it has no named route; {_HOW_TO_BEGIN}")
    if not isinstance(destinations, dict):
        raise ValueError(_HOW_TO_BEGIN_A_DESTINATION)
    for what, tables, advice in (
        ("route", routes, _HOW_TO_BEGIN),
        ("destination", destinations, _HOW_TO_BEGIN_A_DESTINATION),
    ):
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise ValueError(f"{what}s.{name} is not a {what}; {advice}")
            if not (name.strip() and name.isprintable()):
                raise ValueError(f"{name!r} cannot be a {what}'s name; {advice}")
    return Tables(routes, destinations)


def fill_variables(key: str, value: Any, environment: Mapping[str, str], *, mask_args: bool = False) -> Any:
    """Returns the value of a route's key with each `${NAME}` replaced. Raises ValueError.

    With `mask_args`, a variable in a rule's `args` must be set, but stays as `${NAME}`.
    """

    def read(place: str, match: re.Match[str]) -> str:
        if text := environment.get(match[1].upper()):
            return text
        raise ValueError(f"{place}: the variable {match[1]} is not set")

    def in_text(place: str, text: str) -> str:
        if "${" in _VARIABLE.sub("", text):
            raise ValueError(f"{place}: write a variable as ${{NAME}}, in letters, digits and _")
        return _VARIABLE.sub(partial(read, place), text)

    def in_template(place: str, text: str, masked: bool = False) -> str:
        def replacement(match: re.Match[str]) -> str:
            if match[0] == "$$":
                return "$"
            if not match[1]:
                raise ValueError(f"{place}: {_HOW_TO_WRITE_A_DOLLAR}")
            secret = read(place, match)
            return escape(match[0] if masked else secret)

        return _DOLLAR.sub(replacement, text)

    def in_rule(place: str, rule: Any) -> Any:
        """It also serves for each of a rule's `jobs`."""
        return (
            {name: in_key(place, name, each) for name, each in rule.items()}
            if isinstance(rule, dict)
            else rule
        )

    def in_key(place: str, name: str, value: Any) -> Any:
        if name == "jobs" and isinstance(value, list):
            return [in_rule(f"{place}: job {number}", job) for number, job in enumerate(value, 1)]
        change = in_text if name == "when" else partial(in_template, masked=mask_args and name == "args")
        return _each_text(value, partial(change, f"{place}: {name}"))

    if key == "rules":
        if not isinstance(value, list):
            raise ValueError("rules: begin each rule with two brackets, as in [[routes.NAME.rules]]")
        return [in_rule(f"rule {number}", rule) for number, rule in enumerate(value, 1)]
    if key == "target_headers" and not isinstance(value, dict):
        raise ValueError('target_headers: give a table, as in { "X-Tenant" = "{property.tenantId}" }')
    return _each_text(value, partial(in_template if key == "target_headers" else in_text, key))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
