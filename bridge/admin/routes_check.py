"""Finds mistakes in a routes file, and shows what a route would make of a sample message. Nothing is sent."""

import difflib
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from bridge import exact_json
from bridge.drain.domain.message import Message
from bridge.drain.domain.rules import hiding_rules
from bridge.drain.domain.splitting import request_for
from bridge.drain.settings import BridgeSettings
from bridge.drain.target.celery import open_celery_target
from bridge.errors import BridgeError, explain
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.steps import SignalRequest
from bridge.jobs.wire import JobRequest

Jobs = Mapping[str, JobDefinition]


@dataclass(frozen=True)
class Trial:
    rule: int | None  # the rule that matches, counted from 1
    ignored: bool
    request: str | None  # the body of the POST, if there would be just one
    reason: str | None  # of the dead letter, if there would be one
    description: str | None
    # The message's fields that the headers use. Whole headers are not shown, since they may hold secrets.
    header_fields: dict[str, str] = field(default_factory=dict)
    requests: list[str] = field(default_factory=list)  # the body of each POST, whether the rule splits or not


def try_message(
    settings: BridgeSettings,
    body: bytes,
    subject: str | None,
    properties: Mapping[str, str],
    content_type: str = "application/json",
) -> Trial:
    message = Message(
        body,
        {name.encode(): value for name, value in properties.items()},
        subject=subject or "",
        message_id=str(uuid.uuid4()),
        session_id="sample" if settings.sessions else "",
        content_type=content_type,
        enqueued_ms=round(time.time() * 1000),
    )
    request = settings.mapper.request(message, settings.scope)
    posts = [request_for(request, part) for part in request.parts or ()] or [request]
    return Trial(
        rule=None if request.rule is None else request.rule + 1,
        ignored=request.ignored,
        request=request.content.decode() or None,
        reason=request.dead_letter_reason if request.problem else None,
        description=request.problem,
        header_fields=request.header_fields,
        requests=[each.content.decode() for each in posts if each.content],
    )


async def find_mistakes(
    settings: BridgeSettings, jobs: Jobs | None, requests: Sequence[str] = ()
) -> list[str]:
    """In the route's rules, and in a sample's `requests`. A Celery app takes the place of `jobs`."""
    found = [
        f"rule {number} is never used, because of rule {' and '.join(map(str, earlier))}"
        for number, earlier in hiding_rules(settings.rules)
    ]
    refusals: list[str | None] = []
    if settings.celery_app:
        async with open_celery_target(settings) as target:
            found += await target.mistakes(with_args=True)
            refusals = [await target.problem_with("check", each.encode()) for each in requests]
    elif jobs is not None:
        found += (
            f"{place}: {text}"
            for place, kind, names in settings.named_jobs()
            for text in _mismatches(jobs, kind, names)
        )
        refusals = [_refusal(jobs, each) for each in requests]
    return found + [f"the sample would be rejected: {each}" for each in dict.fromkeys(refusals) if each]


def _mismatches(jobs: Jobs, kind: str, names: list[str] | None) -> Iterator[str]:
    if kind not in jobs:
        yield _undeclared(jobs, kind)
    elif names is not None:
        missing, unknown = jobs[kind].arguments.mismatches(names)
        yield from (f"args: {kind} needs the argument {name!r}" for name in missing)
        yield from (f"args: {kind} has no argument {name!r}" for name in unknown)


def _refusal(jobs: Jobs, content: str) -> str | None:
    try:
        if "kind" not in (body := exact_json.loads_exact(content.encode())) and "name" in body:
            SignalRequest.model_validate(body)
            return None
        request = JobRequest.model_validate(body)
        if request.kind not in jobs:
            return _undeclared(jobs, request.kind)
        jobs[request.kind].apply(request)
    except ValidationError as error:
        return explain(error.errors())
    except BridgeError as error:
        return str(error)
    return None


def _undeclared(jobs: Jobs, kind: str) -> str:
    hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(kind, jobs, 1))
    return f"kind: no job {kind!r} is declared{hint}"
