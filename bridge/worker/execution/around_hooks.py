"""Turns `@around_job` generators into context managers, for plain and for async jobs."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, cast

from bridge.errors import BridgeError
from bridge.jobs.declaring.hooks import AroundHook, name_of
from bridge.jobs.running.running_job import RunningJob
from bridge.worker.reports import Ticket

# Starts a coroutine on the async jobs' event loop, in a copy of the calling thread's context.
# It is given the ticket if the coroutine is the job itself, and None if it is a hook.
OnLoop = Callable[[Coroutine[Any, Any, Any], Ticket | None], Future[Any]]

_ENDED = object()


async def caught(coroutine: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """Its result and its exception. A task would lose a cancel's traceback, and let `SystemExit` out."""
    try:
        return await coroutine, None
    except BaseException as error:
        return None, error


@contextlib.contextmanager
def variables_of(context: contextvars.Context) -> Iterator[None]:
    """Sets another context's variables in this one, for the length of a block."""
    tokens = [variable.set(value) for variable, value in context.items()]
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a test's async fixture may end in another context
            for token in tokens:
                token.var.reset(token)


@contextlib.contextmanager
def plain(hook: AroundHook, job: RunningJob) -> Iterator[None]:
    """Unlike with `contextmanager` alone, a hook that forgets to re-raise cannot hide a failure."""
    with contextlib.closing(cast(Generator[object, None, None], hook(job))) as steps:
        if next(steps, _ENDED) is _ENDED:
            raise _never_yields(hook)
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(StopIteration):
                steps.throw(error)
            raise
        if next(steps, _ENDED) is not _ENDED:
            raise _yields_again(hook)


@contextlib.asynccontextmanager
async def awaited(hook: AroundHook, job: RunningJob) -> AsyncIterator[None]:
    async with contextlib.aclosing(cast(AsyncGenerator[object, None], hook(job))) as steps:
        if await anext(steps, _ENDED) is _ENDED:
            raise _never_yields(hook)
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(StopAsyncIteration):
                await steps.athrow(error)
            raise
        if await anext(steps, _ENDED) is not _ENDED:
            raise _yields_again(hook)


@contextlib.contextmanager
def held_on_loop(hook: AroundHook, job: RunningJob, on_loop: OnLoop) -> Iterator[None]:
    """One task runs both halves of the hook, as `async with` needs, and the job's thread waits for each."""
    entered: Future[contextvars.Context] = Future()
    job_ended: Future[BaseException | None] = Future()

    async def hold() -> None:
        async with awaited(hook, job):
            entered.set_result(contextvars.copy_context())
            if (error := await asyncio.shield(asyncio.wrap_future(job_ended))) is not None:
                raise error

    held = on_loop(caught(hold()), None)
    wait([entered, held], return_when=FIRST_COMPLETED)
    if entered.done():
        try:
            with variables_of(entered.result()):
                yield
        except BaseException as error:
            job_ended.set_result(error)
        else:
            job_ended.set_result(None)
    if (failure := held.result()[1]) is not None:
        raise failure


def _never_yields(hook: AroundHook) -> BridgeError:
    return BridgeError(f"@around_job {name_of(hook)} ended without a yield, so the job did not run")


def _yields_again(hook: AroundHook) -> BridgeError:
    return BridgeError(f"@around_job {name_of(hook)} yielded twice; it must yield exactly once")
