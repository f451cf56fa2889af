"""Writes tracebacks that start at the user's code, with causes and exception groups."""

import contextlib
import itertools
import os
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from bridge.jobs.report_texts import cut_traceback

_OWN_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)
_MOST_EXCEPTIONS = 50  # in a log line


def in_full(error: BaseException) -> str:
    """As Python prints it. The texts of exceptions may quote arguments, so this is never logged."""
    try:
        summary = traceback.TracebackException.from_exception(error)
    except Exception:  # it reads attributes of the user's exception, whose `__getattr__` may raise
        return without_texts(error)
    for each in _linked(summary):
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(_OWN_FILES)]
    return cut_traceback("".join(summary.format()))


def without_texts(error: BaseException) -> str:
    """The type and the frames of each exception, the outermost first."""
    parts = (
        f"{type(each).__name__}\n{''.join(traceback.format_tb(users_part(each)))}"
        for each in itertools.islice(_linked(error), _MOST_EXCEPTIONS)
    )
    return cut_traceback("from ".join(parts).rstrip())


def users_part(error: BaseException) -> TracebackType | None:
    return _join(traceback.walk_tb(error.__traceback__))


def of_stack(frames: list[FrameType]) -> TracebackType | None:
    """For a job that is still running. `frames` begin with the outermost, which is its thread's or task's."""
    ours = [depth for depth, frame in enumerate(frames) if frame.f_code.co_filename.startswith(_OWN_FILES[0])]
    return _join((frame, frame.f_lineno) for frame in frames[max(ours, default=0) :])


def _join(places: Iterable[tuple[FrameType, int]]) -> TracebackType | None:
    joined = None
    for frame, line in reversed(list(places)):
        if not frame.f_code.co_filename.startswith(_OWN_FILES):
            joined = TracebackType(joined, frame, -1, line or 0)
    return joined


def _linked(first: Any) -> Iterator[Any]:
    """An exception or a `TracebackException`, and then its causes and the members of its group."""
    seen, waiting = set(), [first]
    while waiting:
        if (each := waiting.pop()) is None or id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        waiting += [each.__cause__, None if each.__suppress_context__ else each.__context__]
        if isinstance(each, BaseExceptionGroup | traceback.TracebackException):
            waiting += reversed(each.exceptions or ())
