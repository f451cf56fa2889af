"""`@job`, which notes a declaration and gives the function its `.call`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from bridge.jobs.arguments import type_hints
from bridge.jobs.declaring import decorator_stack
from bridge.jobs.job_function import MARK, JobFunction, JobOptions

if TYPE_CHECKING:  # a module that only declares jobs does not load these
    from bridge.jobs.arguments.writing import ArgsWriter
    from bridge.jobs.wire import JobRequest

P = ParamSpec("P")
Result = TypeVar("Result")


class DeclaredOptions(JobOptions, total=False):
    kind: str
    tenant: str | Callable[..., Any] | None  # a template or a function of the arguments, like a policy's key
    cron: str
    timezone: str | ZoneInfo


class _JobDecorator(Protocol):
    def __call__(self, function: Callable[P, Result], /) -> JobFunction[P, Result]: ...


@dataclass(eq=False)
class JobDeclaration:
    function: Callable[..., Any]
    options: dict[str, Any]
    sites: list[decorator_stack.Site]
    frames: list[FrameType]

    def call(self, /, *positional: Any, **keywords: Any) -> "JobRequest":
        from bridge.jobs.calls import call

        return call(self.options["kind"], self.writer.write(positional, keywords))

    @functools.cached_property
    def writer(self) -> "ArgsWriter":
        from bridge.jobs.arguments.conversion import Arguments
        from bridge.jobs.arguments.writing import ArgsWriter

        return ArgsWriter(Arguments(self.function, self.frames))


# Checked only when loaded, since a function's annotations may name classes defined further down.
declared_jobs: list[JobDeclaration] = []


@overload
def job(function: Callable[P, Result], /, **options: Unpack[DeclaredOptions]) -> JobFunction[P, Result]: ...
@overload
def job(**options: Unpack[DeclaredOptions]) -> _JobDecorator: ...
def job(function: Any = None, /, **options: Any) -> Any:
    """Declares a plain or async function as a kind of job. It returns the same function, with `.call` added.

    @job(concurrency=Concurrency(key="{product_id}", limit=1), timeout=60)
    def reindex(product_id: int) -> None: ...
    """
    if function is None:
        return functools.partial(job, **options)
    if isinstance(function, type | classmethod):
        raise TypeError("@job goes on a function or a static method, not on a class or a class method")
    if hasattr(function.__class__, "apply_async"):  # a `shared_task` is a proxy, which `type` would name
        raise TypeError(
            "@job cannot go on a Celery task, which would lose its retries and its id; "
            "name the task in a rule of a route that has target_celery_app"
        )
    if not callable(function):
        raise TypeError("@job takes its options by name, as in @job(queue='mail')")
    if inspect.ismethod(function) or inspect.isbuiltin(function):  # these take no attributes
        function = functools.update_wrapper(functools.partial(function), function)
    marked = function.__func__ if isinstance(function, staticmethod) else function
    options = {"kind": _name_of(marked), **options}
    sites = decorator_stack.sites_of(inspect.currentframe())
    declared_jobs.append(
        declaration := JobDeclaration(marked, options, sites, type_hints.enclosing_frames(marked))
    )
    vars(marked).update({MARK: declaration, "call": declaration.call})
    return function


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return getattr(function, "__name__", None) or _name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)
