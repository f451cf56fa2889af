"""Checks a rule as the routes file gives it. An error never quotes a value, which may be a secret."""

import math
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from bridge.drain.domain.fields import text_of
from bridge.drain.domain.job_template import JobTemplate
from bridge.drain.domain.rules import Condition, Rule
from bridge.drain.domain.splitting import MOST_JOBS
from bridge.drain.domain.template import Template, check_field, split_field
from bridge.exact_json import Number
from bridge.jobs.wire import JobRequest

Place = tuple[str | int, ...]

_JOB_KEYS = (*(name for name in JobRequest.model_fields if name != "alias_key"), "for_each", "signal")


def _mistake(place: Place, text: str) -> ValidationError:
    kind = PydanticCustomError("rule", "{text}", {"text": text})
    return ValidationError.from_exception_data("rule", [InitErrorDetails(type=kind, loc=place, input=None)])


def _rule(table: Any) -> Rule:
    if not isinstance(table, dict):
        raise ValueError("a rule must be a table, written as [[routes.NAME.rules]]")
    rest = dict(table)
    when, ignore = rest.pop("when", {}), rest.pop("ignore", False)
    if not isinstance(when, dict):
        raise _mistake(("when",), 'must be a table, as in { type = "OrderPlaced" }')
    if not isinstance(ignore, bool):
        raise _mistake(("ignore",), "must be true or false")
    if unknown := [name for name in rest if name not in (*_JOB_KEYS, "jobs")]:
        known = "when, ignore, jobs, for_each, signal and a job request's fields"
        raise _mistake((unknown[0],), f"unknown key; a rule takes {known}")
    if ignore and rest:
        raise _mistake((next(iter(rest)),), "a rule with ignore = true makes no job, so it takes only when")
    if not (ignore or rest.keys() & {"kind", "jobs", "signal"}):
        raise _mistake(("kind",), "a rule needs a kind, a signal, or ignore = true")
    # The body is then not read for a message that another condition rules out.
    conditions = tuple(sorted(_conditions(when, ()), key=lambda condition: condition.reads_body))
    if "jobs" in rest:
        return Rule(conditions, _jobs(rest), splits=True)
    return Rule(
        conditions, () if ignore else (_job(rest, ()),), splits="for_each" in rest or "signal" in rest
    )


def _jobs(rule: dict[str, Any]) -> tuple[JobTemplate, ...]:
    if beside := [name for name in rule if name != "jobs"]:
        raise _mistake((beside[0],), "in a rule with jobs, put it in each job that needs it")
    jobs = rule["jobs"]
    if not (isinstance(jobs, list) and 0 < len(jobs) <= MOST_JOBS and all(isinstance(j, dict) for j in jobs)):
        raise _mistake(("jobs",), 'give a list of jobs, as in [{ kind = "bill" }, { kind = "pick" }]')
    keys = [job.get("idempotency_key") if "kind" in job else None for job in jobs]
    if shared := [n for n, key in enumerate(keys) if key and key in keys[:n] and "{item" not in str(key)]:
        raise _mistake(
            ("jobs", shared[0], "idempotency_key"),
            "an earlier job has the same, so this one would be refused",
        )
    return tuple(_job(job, ("jobs", index)) for index, job in enumerate(jobs))


def _job(table: dict[str, Any], place: Place) -> JobTemplate:
    if unknown := [name for name in table if name not in _JOB_KEYS]:
        raise _mistake((*place, unknown[0]), "unknown key; a job takes for_each and a job request's fields")
    if not table.keys() & {"kind", "signal"}:
        raise _mistake((*place, "kind"), "a job needs a kind")
    job, for_each = dict(table), None
    if "for_each" in job:
        given = _with_templates(job.pop("for_each"), (*place, "for_each"), has_item=False)
        if not (for_each := isinstance(given, Template) and given.only_field):
            raise _mistake(
                (*place, "for_each"), 'must be one field that holds an array, as in "{payload.items}"'
            )
    fields = _with_templates(job, place, has_item=bool(for_each))
    if "signal" in job:
        _check_signal(job, place)
    else:
        _check_job(job, place)
        _check_job(_with_booleans_as_text(job), place)  # pydantic takes true for the number 1, but not "true"
    delay, expires = fields.get("delay"), fields.get("expires")
    if isinstance(delay, Number) and isinstance(expires, Number) and expires <= delay:
        raise _mistake((*place, "expires"), "it counts from the submit, so it must be longer than delay")
    if for_each and "idempotency_key" in job and not _uses_item(fields["idempotency_key"]):
        problem = "under for_each it must use item, as in {item.id}, or all the items would make one job"
        raise _mistake((*place, "idempotency_key"), problem)
    return JobTemplate(fields, for_each or None)


def _uses_item(value: Any) -> bool:
    return isinstance(value, Template) and any(split_field(p.field)[0] == "item" for p in value.placeholders)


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


def _with_templates(value: Any, place: Place, has_item: bool) -> Any:
    if isinstance(value, dict):
        return {name: _with_templates(item, (*place, name), has_item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_templates(item, (*place, index), has_item) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return _as_json(value, place)
    try:
        template = Template.parse(value, has_item=has_item)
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


def _check_signal(signal: dict[str, Any], place: Place) -> None:
    if others := [name for name in signal if name not in ("signal", "args", "idempotency_key")]:
        raise _mistake(
            (*place, others[0]), "a signal makes no job, so it takes only args and idempotency_key"
        )
    for key in signal.keys() - {"args"}:
        if not (isinstance(signal[key], str) and signal[key].strip()):
            raise _mistake((*place, key), 'must be text, as in "paid/{payload.orderId}"')


def _check_job(job: dict[str, Any], place: Place) -> None:
    """Finds what our queue would reject whatever the message is."""
    try:
        JobRequest.model_validate(job)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "extra_forbidden":
                raise _mistake((*place, *problem["loc"]), "unknown key") from None
            template = Template.parse(
                problem["input"] if isinstance(problem["input"], str) else "", has_item=True
            )
            wants_table = problem["type"] in ("dict_type", "model_type")
            if not (template.only_field if wants_table else template.placeholders):
                words = problem["msg"].removeprefix("Value error, ")
                table = 'must be a table, or one field as in "{payload}"'
                raise _mistake((*place, *problem["loc"]), table if wants_table else words) from None


CheckedRules = tuple[Annotated[Rule, PlainValidator(_rule)], ...]
