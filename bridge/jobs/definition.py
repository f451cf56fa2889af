"""`@job`, and the definitions that the queue and workers load from a user's module."""

import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs import decimals, decorators, groups, hints, schedules
from bridge.jobs.arguments import Arguments, InvalidJob, Values
from bridge.jobs.calls import MARK, JobFunction, JobOptions, call
from bridge.jobs.modules import import_from, locate
from bridge.jobs.policies import MAX_KEY_LENGTH
from bridge.jobs.policy_keys import key_maker
from bridge.jobs.wire import JobRequest
from bridge.jobs.writing import ArgsWriter

P = ParamSpec("P")
Result = TypeVar("Result")

_POLICIES = ("concurrency", "coalesce", "rate_limit")


class _DeclaredOptions(JobOptions, total=False):
    kind: str
    cron: str
    timezone: str | ZoneInfo


class _JobDecorator(Protocol):
    def __call__(self, function: Callable[P, Result], /) -> JobFunction[P, Result]: ...


@dataclass(eq=False)
class JobDeclaration:
    function: Callable[..., Any]
    options: dict[str, Any]
    sites: list[decorators.Site]
    frames: list[FrameType]

    def call(self, /, *positional: Any, **keywords: Any) -> JobRequest:
        return call(self.options["kind"], self._writer.write(positional, keywords))

    @functools.cached_property
    def _writer(self) -> ArgsWriter:
        return ArgsWriter(Arguments(self.function, self.frames))


# Checked only when loaded, since a function's annotations may name classes defined further down.
declared_jobs: list[JobDeclaration] = []


@overload
def job(function: Callable[P, Result], /, **options: Unpack[_DeclaredOptions]) -> JobFunction[P, Result]: ...
@overload
def job(**options: Unpack[_DeclaredOptions]) -> _JobDecorator: ...
def job(function: Any = None, /, **options: Any) -> Any:
    """Declares a plain or async function as a kind of job. It returns the same function, with `.call` added.

    @job(concurrency=Concurrency(key="{product_id}", limit=1), timeout=60)
    def reindex(product_id: int) -> None: ...
    """
    if function is None:
        return functools.partial(job, **options)
    if isinstance(function, type | classmethod):
        raise TypeError("@job goes on a function or a static method, not on a class or a class method")
    if not callable(function):
        raise TypeError("@job takes its options by name, as in @job(queue='mail')")
    if inspect.ismethod(function) or inspect.isbuiltin(function):  # these take no attributes
        function = functools.update_wrapper(functools.partial(function), function)
    marked = function.__func__ if isinstance(function, staticmethod) else function
    options = {"kind": _name_of(marked), **options}
    sites = decorators.sites_of(inspect.currentframe())
    declared_jobs.append(
        declaration := JobDeclaration(marked, options, sites, hints.enclosing_frames(marked))
    )
    vars(marked).update({MARK: declaration, "call": declaration.call})
    return function


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return getattr(function, "__name__", None) or _name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


class JobDefinition:
    """A kind of job: its function, the arguments it takes and the options it fixes."""

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        cron: str | None = None,
        timezone: str | ZoneInfo | None = None,
        frames: Sequence[FrameType] = (),
        **options: Any,
    ) -> None:
        if unknown := options.keys() - _DeclaredOptions.__annotations__.keys():
            raise BridgeError(f"@job has no option {min(unknown)!r}")
        _check_callable(function)
        declared = JobRequest(**options)
        self.kind = declared.kind
        self.arguments = Arguments(function, frames)
        self.call_through(function)
        self.cron, self.timezone = schedules.read(cron, timezone)
        self.options = {
            name: getattr(declared, name) for name in options if name != "kind" and options[name] is not None
        }
        self._key_makers = {
            name: key_maker(self.options[name].key, self.arguments.parameters)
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
        parameters = self.arguments.parameters

        def by_position(**values: Any) -> Any:
            positional, keywords = parameters.split(values)
            return wrapper(*positional, **keywords)

        self.function: Callable[..., Any] = wrapper if parameters.all_by_name else by_position
        self.is_async = any(map(inspect.iscoroutinefunction, (wrapper, type(wrapper).__call__)))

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
        if self.cron is None:
            return
        try:
            self.apply(JobRequest(kind=self.kind))
        except InvalidJob as error:
            raise BridgeError(
                f"a cron job is given no arguments, so each needs a default ({error})"
            ) from None


def _check_callable(function: Callable[..., Any]) -> None:
    written = hints.written_function(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BridgeError("a generator cannot be a job, since nothing would read it; return a list instead")
    owner = written.__qualname__.rpartition(".")[0]
    first = next(iter(hints.signature_of(function).parameters), None)
    if first in ("self", "cls") and owner and not owner.endswith("<locals>"):
        raise BridgeError(
            f"it is a method of {owner}, and a worker has no `{first}` to give it; "
            "use a function, a static method, or job(instance.method)"
        )


def load_jobs(source: str) -> dict[str, JobDefinition]:
    """By kind, the jobs that a file or module declares, itself or through what it imports."""
    try:
        declarations = _declared_by(*locate(source))
    except (Exception, SystemExit) as error:
        raise BridgeError(f"cannot load jobs from {source}: {_cause(error)}") from error
    if not declarations:
        raise BridgeError(f"{source} declares no jobs; put @job on a function")
    return define(declarations)


def define(declarations: Sequence[JobDeclaration]) -> dict[str, JobDefinition]:
    """Checks the declarations, and gives their definitions by kind."""
    definitions: dict[str, JobDefinition] = {}
    for each in declarations:
        kind = each.options["kind"]
        if kind in definitions:
            raise BridgeError(f"job {kind} is declared twice; rename one function, or give it @job(kind=...)")
        try:
            definitions[kind] = JobDefinition(each.function, frames=each.frames, **each.options)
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
def _declared_by(folder: Path, name: str) -> list[JobDeclaration]:
    before = len(declared_jobs)
    module = import_from(folder, name)
    # By name too, for jobs from a module that was imported earlier.
    functions = [each for each in vars(module).values() if type(each) in (FunctionType, functools.partial)]
    named = [getattr(each, MARK, None) for each in functions]
    return list(dict.fromkeys([*declared_jobs[before:], *filter(None, named)]))


def _cause(error: BaseException) -> str:
    """What went wrong and, if that was in a module's own code, where."""
    if isinstance(error, BridgeError):
        return str(error)
    invalid = isinstance(error, ValidationError) and explain(error.errors())
    text = invalid or f"{type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else text
