"""Finds the jobs that a test names. Their modules are imported already, so no import can be watched."""

import importlib
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from bridge.errors import BridgeError
from bridge.jobs.arguments.type_hints import written_function
from bridge.jobs.calls import kind_of
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.job_decorator import JobDeclaration, declared_jobs
from bridge.jobs.declaring.loading import define
from bridge.jobs.declaring.module_import import import_from, locate
from bridge.jobs.job_function import MARK

JobSource = ModuleType | str | Callable[..., Any]
Namespace = dict[str, Any]


def definitions_in(sources: JobSource | Iterable[JobSource]) -> dict[str, JobDefinition]:
    is_one = isinstance(sources, ModuleType | str) or callable(sources)
    listed: Any = [sources] if is_one else sources
    return define(list(dict.fromkeys(each for source in listed for each in _declarations_in(source))))


def _declarations_in(source: JobSource) -> list[JobDeclaration]:
    if not isinstance(source, ModuleType | str):
        kind_of(source)  # refuses anything that is not a job
        return [getattr(source, MARK)]
    module = _imported(source) if isinstance(source, str) else source
    reached = _reached_from(vars(module))
    values = [each for names in reached.values() for each in names.values()]
    named = {getattr(each, MARK, None) for each in values if type(each) in (FunctionType, partial)}
    if found := [each for each in declared_jobs if each in named or id(_globals(each.function)) in reached]:
        return found
    raise BridgeError(f"{module.__name__} declares no jobs; put @job on a function")


def _imported(name: str) -> ModuleType:
    return import_from(*locate(name)) if name.endswith(".py") else importlib.import_module(name)


def _reached_from(start: Namespace) -> dict[int, Namespace]:
    """By id, a module's names and those of what it imports from packages that have jobs."""
    packages = {_package(start), *(_package(_globals(each.function)) for each in declared_jobs)}
    reached, waiting = {}, [start]
    while waiting:
        if id(names := waiting.pop()) not in reached and _package(names) in packages:
            reached[id(names)] = names
            waiting += filter(None, map(_origin, list(names.values())))
    return reached


def _origin(value: Any) -> Namespace | None:
    """Only `type(value)` is safe to ask of any object: a lazy one would load itself."""
    if issubclass(type(value), type):
        value = sys.modules.get(value.__module__)
    if issubclass(type(value), ModuleType):
        names: Namespace = vars(value)
        return names
    return _globals(value) if type(value) is FunctionType else None


def _globals(function: Callable[..., Any]) -> Namespace:
    return getattr(written_function(function), "__globals__", {})


def _package(names: Namespace) -> str:
    return str(names.get("__name__")).partition(".")[0]
