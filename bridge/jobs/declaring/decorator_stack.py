"""Finds the wrapper that decorators above `@job` put around a function; `@job` sees only the function."""

import ast
import functools
import gc
import inspect
import linecache
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, cast

from bridge.errors import BridgeError
from bridge.jobs.arguments.parameters import Parameters
from bridge.jobs.arguments.type_hints import signature_of

_DEEPEST = 8  # references between a wrapper and its function


@dataclass(frozen=True)
class Site:
    """An `@` line that led to a call of `job`."""

    frame: FrameType
    line: int
    direct: bool  # false for a decorator of the user's own, which called `job`


def sites_of(call: FrameType | None) -> list[Site]:
    """Innermost first. `call` is the frame of `job`."""
    sites = []
    for depth, (frame, line) in enumerate(traceback.walk_stack(call)):
        if linecache.getline(frame.f_code.co_filename, line, frame.f_globals).lstrip().startswith("@"):
            sites.append(Site(frame, line, direct=depth == 1))
        if frame.f_code.co_name == "<module>":
            break
    return sites


def outermost(function: Callable[..., Any], sites: list[Site]) -> Callable[..., Any]:
    """What a worker must call so that every decorator runs. Raises `BridgeError` if that is unclear."""
    if not sites:  # `job` was called as a function, or there is no source
        module = getattr(inspect.unwrap(function), "__globals__", {})
        named = module.get(getattr(function, "__name__", ""))
        return _choose(function, named, is_top=True, direct=True)
    for site in sites:
        source = "".join(linecache.getlines(site.frame.f_code.co_filename))
        if found := _decorator_lines(source).get(site.line):
            name, is_top = found
            function = _choose(function, site.frame.f_locals.get(name), is_top, site.direct)
    return function


def _choose(function: Callable[..., Any], named: Any, is_top: bool, direct: bool) -> Callable[..., Any]:
    """`named` is the object that the function's name refers to after all decorators have run."""
    wraps = _holds(named, function)
    if named is function or (is_top and not wraps):
        return function
    # A decorator that calls `job` itself may return something that submits the job instead of running it.
    if wraps and direct and callable(named) and _stands_in_for(named, function):
        return cast(Callable[..., Any], named)
    raise BridgeError("a worker cannot run the decorator above @job; put @job above every other decorator")


@functools.lru_cache(maxsize=8)
def _decorator_lines(source: str) -> dict[int, tuple[str, bool]]:
    """For the line of each decorator, its function's name and whether it is the top one."""
    return {
        decorator.lineno: (node.name, decorator is node.decorator_list[0])
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for decorator in node.decorator_list
    }


def _holds(wrapper: object, function: object) -> bool:
    level = {id(wrapper): wrapper}
    for _ in range(_DEEPEST):
        level = {id(inner): inner for outer in level.values() for inner in _references(outer)}
        if id(function) in level:
            return True
    return False


def _references(value: object) -> Iterable[object]:
    """Never through a module's globals, which hold every function."""
    if inspect.isfunction(value):
        return [*(value.__closure__ or ()), getattr(value, "__wrapped__", None)]
    return () if isinstance(value, type | ModuleType | FrameType) else gc.get_referents(value)


def _stands_in_for(wrapper: Callable[..., Any], function: Callable[..., Any]) -> bool:
    """Whether calling `wrapper` runs the function. An unknown object, such as a Click command, may not."""
    if not (inspect.isfunction(wrapper) or hasattr(wrapper, "__wrapped__")):
        return False
    if inspect.isgeneratorfunction(wrapper) or inspect.isasyncgenfunction(wrapper):
        return False
    parameters = Parameters(function)
    names = [*parameters.names, *(["any_other"] if parameters.takes_any else [])]
    positional, keywords = parameters.split(dict.fromkeys(names, ()))
    try:
        signature_of(wrapper, follow_wrapped=False).bind(*positional, **keywords)
    except TypeError:
        return False
    except ValueError:  # it is written in C, as `functools.cache` is, and shows no signature
        pass
    return True
