"""Describes a job to submit, with `call(...)` or a `@job` function's `.call`, or a message to publish."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs.arguments.comparison import SECRETS, is_plain
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.writing import SparseArgs, objects_in, with_sorted_sets
from bridge.jobs.encoding import encode
from bridge.jobs.job_function import MARK, SubmitOptions
from bridge.jobs.messages import PublishedMessage
from bridge.jobs.wire import JobRequest

Kind = str | Callable[..., Any] | JobRequest


def call(kind: Kind, args: Mapping[str, Any] | None = None, **options: Unpack[SubmitOptions]) -> JobRequest:
    """Describes a job. `kind` is a name, a `@job` function, or another call to which options are added."""
    if not isinstance(kind, JobRequest):
        fields = {"kind": kind_of(kind), "args": _written(kind, args or {})}
    elif args is None:
        fields = given_fields(kind)
    else:
        raise InvalidJob("args: the call already has its arguments")
    try:
        request = JobRequest.model_validate({**fields, **options})
    except ValidationError as error:
        raise InvalidJob(explain(error.errors())) from None
    if isinstance(written := fields.get("args"), SparseArgs):  # validation has made a plain copy
        return request.model_copy(update={"args": written})
    return request


def _written(kind: str | Callable[..., Any], args: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model is written as by `.call` if the function is known, and with every field otherwise."""
    if isinstance(args, SparseArgs) or not (objects := _objects_in(args)):
        return args
    if callable(kind):
        written: Mapping[str, Any] = getattr(kind, MARK).writer.write_named(args)
        return written
    if any(isinstance(each, SECRETS) for each in objects):
        raise InvalidJob("args: the queue would store a secret as plain text; pass its name")
    return args


def _objects_in(args: Mapping[str, Any]) -> list[Any]:
    try:
        return [] if is_plain(args) else list(objects_in(args))
    except RecursionError:
        raise InvalidJob("args: not JSON, since it is too deep or holds itself") from None


def refuse_secrets(value: Any, field: str) -> None:
    if any(isinstance(each, SECRETS) for each in _objects_in({field: value})):
        raise InvalidJob(f"{field}: a secret would arrive as asterisks; pass its name, or its value")


def message_of(destination: str, body: Any, **fields: Any) -> PublishedMessage:
    """Its body and properties become plain JSON, which is the same in every process."""
    given = {"body": body, **{name: value for name, value in fields.items() if value is not None}}
    refuse_secrets(given, "body")
    if isinstance(body, bytes):
        raise InvalidJob("body: pass the data itself, which is then written as JSON")
    try:
        return PublishedMessage(destination=destination, **json.loads(encode(with_sorted_sets(given))))
    except ValidationError as error:
        raise InvalidJob(explain(error.errors(), lambda place: place[:2])) from None
    except (ValueError, TypeError) as error:
        raise InvalidJob(f"body: not JSON ({error})") from None


def given_fields(request: JobRequest) -> dict[str, Any]:
    """Only what was given: a default sent along would count as overriding a declared option."""
    if not isinstance(request, JobRequest):
        raise InvalidJob(f"expected call(...) or function.call(...), not {type(request).__name__}")
    return {name: value for name, value in request if name in request.model_fields_set}


def kind_of(kind: str | Callable[..., Any]) -> str:
    if isinstance(kind, str):
        return kind
    if not callable(kind):
        raise InvalidJob(f"expected a kind, a @job function or function.call(...), not {type(kind).__name__}")
    if hasattr(kind, "apply_async"):
        raise BridgeError("a Celery task is not a job; only a route with target_celery_app can send it")
    if not hasattr(kind, MARK):
        raise BridgeError(f"{getattr(kind, '__name__', type(kind).__name__)} is not a job; put @job on it")
    return str(getattr(kind, MARK).options["kind"])
