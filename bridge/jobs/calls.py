"""Describes a job to submit, with `call(...)` or a `@job` function's `.call`, or a message to publish."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from types import CodeType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypedDict, TypeVar, Unpack

from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs.arguments.comparison import SECRETS, is_plain
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.writing import SparseArgs, objects_in, with_sorted_sets
from bridge.jobs.encoding import encode
from bridge.jobs.messages import PublishedMessage
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
from bridge.jobs.wire import JobRequest

P = ParamSpec("P")
Result = TypeVar("Result", covariant=True)

Kind = str | Callable[..., Any] | JobRequest

MARK = "__bridge_job__"  # the attribute in which `@job` leaves its declaration


class JobOptions(TypedDict, total=False):
    """What can be declared on `@job` or chosen at each submit."""

    queue: str
    priority: int
    delay: float
    expires: float | None
    max_attempts: int
    retry_delay: float
    max_retry_delay: float | None
    timeout: float | None
    concurrency: Concurrency | None
    coalesce: Coalesce | None
    rate_limit: RateLimit | None


class SubmitOptions(JobOptions, total=False):
    tenant: str | int | None
    run_at: datetime | None
    batch_id: str | None
    idempotency_key: str | None
    match_key_only: bool
    parent_id: str | None
    correlation_id: str | None


# To mypy, only a protocol of `__call__` alone mixes with plain functions, as in `[export, print]`.
# So the other members come from a base that it does not take for a protocol.
if TYPE_CHECKING:
    from typing import Generic as _Members
else:
    _Members = Protocol


class _JobAttributes(_Members[P]):
    __name__: str
    __qualname__: str
    __code__: CodeType
    __defaults__: tuple[Any, ...] | None

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRequest:
        """Describes a job with these arguments, to be submitted."""
        raise NotImplementedError


class JobFunction(_JobAttributes[P], Protocol[P, Result]):  # type: ignore[misc]
    """A `@job` function, as a type checker sees it."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result: ...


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
