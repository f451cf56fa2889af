"""Loads the jobs of a user's module, and checks them."""

import functools
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType

from pydantic import ValidationError

from bridge.errors import BridgeError, explain
from bridge.jobs.declaring import decorator_stack, group_limits
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.job_decorator import JobDeclaration, declared_jobs
from bridge.jobs.declaring.module_import import import_from, locate
from bridge.jobs.job_function import MARK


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
            definitions[kind].call_through(decorator_stack.outermost(each.function, each.sites))
        except Exception as error:
            raise BridgeError(f"job {kind}: {_cause(error)}") from error
    _check_groups([limit for each in definitions.values() for limit in each.limits])
    return definitions


def _check_groups(limits: list[group_limits.Limit]) -> None:
    for limit in limits:
        if other := group_limits.contradicted(limit, limits):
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
