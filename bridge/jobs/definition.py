"""`@job`, and the definitions that the queue and workers load from a user's module."""

import functools
import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs import decimals, decorators, groups
from bridge.jobs.arguments import Arguments, InvalidJob, Values
from bridge.jobs.modules import import_from, locate
from bridge.jobs.policies import MAX_KEY_LENGTH, Coalesce, Concurrency, RateLimit
from bridge.jobs.wire import JobRequest

Function = TypeVar("Function", bound=Callable[..., Any])

_POLICIES = ("concurrency", "coalesce", "rate_limit")
_MARK = "__bridge_job__"


class JobOptions(TypedDict, total=False):
    """What can be declared on `@job` or chosen at each submit."""

    queue: str
    priority: int
    delay: float
    max_attempts: int
    retry_delay: float
    timeout: float | None
    concurrency: Concurrency | None
    coalesce: Coalesce | None
    rate_limit: RateLimit | None


class _DeclaredOptions(JobOptions, total=False):
    kind: str
    cron: str
    timezone: str


@dataclass(frozen=True, eq=False)
class _Declaration:
    function: Callable[..., Any]
    options: dict[str, Any]
    sites: list[decorators.Site]


# Checked only when loaded, since a function's annotations may name classes defined further down.
_declarations: list[_Declaration] = []


@overload
def job(function: Function, /, **options: Unpack[_DeclaredOptions]) -> Function: ...
@overload
def job(**options: Unpack[_DeclaredOptions]) -> Callable[[Function], Function]: ...
def job(function: Any = None, /, **options: Any) -> Any:
    """Declares a plain or async function as a kind of job. The function itself is unchanged.

    @job(concurrency=Concurrency(key="{product_id}", limit=1), timeout=60)
    def reindex(product_id: int) -> None: ...
    """
    if function is None:
        return functools.partial(job, **options)
    if not callable(function):
        raise TypeError("@job takes its options by name, as in @job(queue='mail')")
    sites = decorators.sites_of(inspect.currentframe())
    _declarations.append(_Declaration(function, {"kind": function.__name__, **options}, sites))
    setattr(function, _MARK, _declarations[-1])
    return function


def kind_of(function: Callable[..., Any]) -> str:
    if not hasattr(function, _MARK):
        raise BridgeError(f"{function.__name__} is not a job; put @job on it")
    return str(getattr(function, _MARK).options["kind"])


class JobDefinition:
    """A kind of job: its function, the arguments it takes and the options it fixes."""

    def __init__(
        self, function: Callable[..., Any], /, cron: str | None = None, timezone: str = "UTC", **options: Any
    ) -> None:
        if unknown := options.keys() - _DeclaredOptions.__annotations__.keys():
            raise BridgeError(f"@job has no option {min(unknown)!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BridgeError("a generator cannot be a job")
        declared = JobRequest(**options)
        self.kind = declared.kind
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.arguments = Arguments(function)
        self.cron, self.timezone = cron, timezone
        self.options = {
            name: getattr(declared, name) for name in options if name != "kind" and options[name] is not None
        }
        self._key_makers = {
            name: self.arguments.key_maker(self.options[name].key)
            for name in _POLICIES
            if name in self.options
        }
        self.limits = groups.limits_of(self.kind, self.options)
        self._check_schedule()

    @property
    def declared(self) -> list[str]:
        """The names of the options on its `@job`."""
        return sorted({*self.options, *self.needs_queue})

    @property
    def needs_queue(self) -> list[str]:
        """The declared options without which it must not run. Only a queue with `--jobs` enforces them."""
        return sorted([*self._key_makers, *(["cron"] if self.cron else [])])

    def call_through(self, wrapper: Callable[..., Any]) -> None:
        """Workers call `wrapper`, with the arguments of the function that it wraps."""
        self.function, self.is_async = wrapper, inspect.iscoroutinefunction(wrapper)

    def apply(self, request: JobRequest) -> JobRequest:
        """The request with the declared options filled in. Raises `InvalidJob`."""
        values = self.arguments.convert(request.args, decimals.shortest)  # equal amounts must make one key
        if not self.options:
            return request
        options = self.options | {name: self._policy(name, values) for name in self._key_makers}
        for name in options.keys() & request.model_fields_set:
            if getattr(request, name) not in (None, options[name]):
                raise InvalidJob(f"{name}: declared by the job, so a submit cannot change it")
        if request.run_at and "delay" in options:
            raise InvalidJob("run_at: the job declares a delay, so a submit cannot change its start")
        return request.model_copy(update=options)

    def _policy(self, name: str, values: Values) -> Any:
        try:
            key = str(self._key_makers[name](values))
        except Exception as error:
            raise InvalidJob(f"{name}.key: making it from args raised {type(error).__name__}") from None
        if len(key) > MAX_KEY_LENGTH or "\0" in key:
            raise InvalidJob(
                f"{name}.key: args make it longer than {MAX_KEY_LENGTH} characters or put NUL in it"
            )
        return self.options[name].model_copy(update={"key": key})

    def _check_schedule(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise BridgeError(f"unknown timezone {self.timezone!r}; use a name like Europe/Berlin") from None
        if self.cron is None:
            return
        try:
            next(CronSim(self.cron, datetime.now(UTC)))
            self.apply(JobRequest(kind=self.kind))
        except (CronSimError, StopIteration) as error:
            raise BridgeError(
                f"bad cron expression {self.cron!r}: {str(error) or 'it never matches'}"
            ) from None
        except InvalidJob as error:
            raise BridgeError(
                f"a cron job is given no arguments, so each needs a default ({error})"
            ) from None


def load_jobs(source: str) -> dict[str, JobDefinition]:
    """By kind, the jobs that a file or module declares, itself or through what it imports."""
    try:
        declarations = _declared_by(*locate(source))
    except (Exception, SystemExit) as error:
        raise BridgeError(f"cannot load jobs from {source}: {_cause(error)}") from error
    if not declarations:
        raise BridgeError(f"{source} declares no jobs; put @job on a function")
    definitions: dict[str, JobDefinition] = {}
    for each in declarations:
        kind = each.options["kind"]
        if kind in definitions:
            raise BridgeError(f"job {kind} is declared twice; rename one function, or give it @job(kind=...)")
        try:
            definitions[kind] = JobDefinition(each.function, **each.options)
            definitions[kind].call_through(decorators.outermost(each.function, each.sites))
        except Exception as error:
            raise BridgeError(f"job {kind}: {_cause(error)}") from error
    _check_groups([limit for each in definitions.values() for limit in each.limits])
    return definitions


def _check_groups(limits: list[groups.Limit]) -> None:
    for limit in limits:
        if other := groups.contradicted(limit, limits):
            raise BridgeError(
                f"jobs {limit.kind} and {other.kind} declare different limits for the {limit.option} group "
                f"{limit.group!r}; give them the same, or a group each"
            )


@functools.cache  # a module runs only once, so only its first import shows all that it declares
def _declared_by(folder: Path, name: str) -> list[_Declaration]:
    before = len(_declarations)
    module = import_from(folder, name)
    # By name too, for jobs from a module that was imported earlier.
    named = [getattr(value, _MARK, None) for value in vars(module).values() if inspect.isfunction(value)]
    return list(dict.fromkeys([*_declarations[before:], *filter(None, named)]))


def _cause(error: BaseException) -> str:
    """What went wrong and, if that was in a module's own code, where."""
    if isinstance(error, BridgeError):
        return str(error)
    invalid = isinstance(error, ValidationError) and explain(error.errors())
    text = invalid or f"{type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text
