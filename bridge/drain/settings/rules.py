"""Checks a rule as the routes file gives it. An error never quotes a value, which may be a secret."""

import math
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from bridge.drain.domain.fields import text_of
from bridge.drain.domain.rules import Condition, Rule
from bridge.drain.domain.template import Template, check_field
from bridge.exact_json import Number
from bridge.jobs.wire import JobRequest

Place = tuple[str | int, ...]


def _mistake(place: Place, text: str) -> ValidationError:
    kind = PydanticCustomError("rule", "{text}", {"text": text})
    return ValidationError.from_exception_data("rule", [InitErrorDetails(type=kind, loc=place, input=None)])


def _rule(table: Any) -> Rule:
    if not isinstance(table, dict):
        raise ValueError("a rule must be a table, written as [[routes.NAME.rules]]")
    job = dict(table)
    when, ignore = job.pop("when", {}), job.pop("ignore", False)
    if not isinstance(when, dict):
        raise _mistake(("when",), 'must be a table, as in { type = "OrderPlaced" }')
    if not isinstance(ignore, bool):
        raise _mistake(("ignore",), "must be true or false")
    if unknown := [name for name in job if name not in JobRequest.model_fields]:
        raise _mistake((unknown[0],), "unknown key; a rule takes when, ignore and a job request's fields")
    if ignore and job:
        raise _mistake((next(iter(job)),), "a rule with ignore = true makes no job, so it takes only when")
    if not ignore and "kind" not in job:
        raise _mistake(("kind",), "a rule needs a kind, or ignore = true")
    # The body is then not read for a message that another condition rules out.
    conditions = tuple(sorted(_conditions(when, ()), key=lambda condition: condition.reads_body))
    if ignore:
        return Rule(conditions, None)
    parsed = _with_templates(job, ())
    _check_job(job)
    _check_job(_with_booleans_as_text(job))  # pydantic takes true for the number 1, but not "true"
    return Rule(conditions, parsed)


def _conditions(table: dict[str, Any], path: tuple[str, ...]) -> Iterator[Condition]:
    """Without quotes, TOML reads `payload.status` as a table in a table."""
    for name, value in table.items():
        if value and isinstance(value, dict):
            yield from _conditions(value, (*path, name))
            continue
        field = ".".join((*path, name))
        place, choices = ("when", field), value if isinstance(value, list) else [value]
        try:
            check_field(field)
        except ValueError as error:
            raise _mistake(place, str(error)) from None
        if not choices or any(isinstance(each, dict | list) for each in choices):
            raise _mistake(place, "give a value, or a list of one or more values")
        values = [_as_json(each, place) for each in choices]
        numbers = tuple(Decimal(each.text) for each in values if isinstance(each, Number))
        yield Condition(field, tuple(text_of(each) or "" for each in values), numbers)


def _with_templates(value: Any, place: Place) -> Any:
    if isinstance(value, dict):
        return {name: _with_templates(item, (*place, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_templates(item, (*place, index)) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return _as_json(value, place)
    try:
        template = Template.parse(value)
    except ValueError as error:
        raise _mistake(place, str(error)) from None
    return template if template.placeholders else template.fill({})


def _as_json(value: Any, place: Place) -> Any:
    if isinstance(value, float | Decimal) and not math.isfinite(value):
        raise _mistake(place, "JSON has no nan or inf")
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Number(str(value))
    return value.isoformat() if isinstance(value, date | time) else value


def _with_booleans_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_booleans_as_text(item) for name, item in value.items()}
    return str(value) if isinstance(value, bool) else value


def _check_job(job: dict[str, Any]) -> None:
    """Finds what our queue would reject whatever the message is."""
    try:
        JobRequest.model_validate(job)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "extra_forbidden":
                raise _mistake(problem["loc"], "unknown key") from None
            template = Template.parse(problem["input"] if isinstance(problem["input"], str) else "")
            wants_table = problem["type"] in ("dict_type", "model_type")
            if not (template.only_field if wants_table else template.placeholders):
                words = problem["msg"].removeprefix("Value error, ")
                table = 'must be a table, or one field as in "{payload}"'
                raise _mistake(problem["loc"], table if wants_table else words) from None


CheckedRules = tuple[Annotated[Rule, PlainValidator(_rule)], ...]
