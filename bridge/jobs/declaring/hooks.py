"""`@on_startup`, `@on_shutdown` and `@around_job`. They only register a function, and a worker calls it."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bridge.errors import BridgeError
from bridge.jobs.running.running_job import RunningJob

ProcessHook = Callable[[], object]
AroundHook = Callable[[RunningJob], Iterator[None] | AsyncIterator[None]]
_ProcessHook = TypeVar("_ProcessHook", bound=ProcessHook)
_AroundHook = TypeVar("_AroundHook", bound=AroundHook)


@dataclass(frozen=True)
class Hooks:
    """Each list is in the order in which its hooks were declared."""

    startup: list[ProcessHook] = field(default_factory=list)
    shutdown: list[ProcessHook] = field(default_factory=list)
    around: list[AroundHook] = field(default_factory=list)


declared_hooks = Hooks()  # by every module that this process has imported


def on_startup(hook: _ProcessHook, /) -> _ProcessHook:
    """Calls a plain or async function once in each process that runs jobs, before its first job."""
    _check(hook, "on_startup", around=False)
    declared_hooks.startup.append(hook)
    return hook


def on_shutdown(hook: _ProcessHook, /) -> _ProcessHook:
    """Calls a plain or async function once in each process that runs jobs, after its last job."""
    _check(hook, "on_shutdown", around=False)
    declared_hooks.shutdown.append(hook)
    return hook


def around_job(hook: _AroundHook, /) -> _AroundHook:
    """Runs a plain or async generator around every attempt. The job runs at its `yield`.

    @around_job
    def transaction(running: RunningJob) -> Iterator[None]:
        with database.begin():
            yield
    """
    _check(hook, "around_job", around=True)
    declared_hooks.around.append(hook)
    return hook


def name_of(hook: Callable[..., Any]) -> str:
    return getattr(hook, "__name__", type(hook).__name__)


def _check(hook: Callable[..., Any], decorator: str, *, around: bool) -> None:
    subject = f"@{decorator} {name_of(hook)}"
    yields = inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)
    if around and not yields:
        raise BridgeError(f"{subject} must be a function with one `yield`, and without @contextmanager")
    if yields and not around:
        raise BridgeError(f"{subject} cannot yield; use one @on_startup and one @on_shutdown function")
    try:
        inspect.signature(hook, follow_wrapped=False).bind(*([None] if around else []))
    except TypeError:
        wanted = "one argument, the running job" if around else "no arguments"
        raise BridgeError(f"{subject} must take {wanted}") from None
    except ValueError:  # it is written in C, and shows no signature
        pass
