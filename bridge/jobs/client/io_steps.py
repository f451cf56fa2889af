"""The steps that an operation asks a client to take, and how they are taken, blocking or async.

An operation is a generator. It yields a request, a wait or seconds to sleep, and is sent the result.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from typing import NamedTuple, TypeVar, cast

import httpx

from bridge.jobs.wire import Batch, Job

T = TypeVar("T")


class HttpStep(NamedTuple):
    method: str
    path: str
    content: bytes
    headers: dict[str, str]


class WaitStep(NamedTuple):
    """Its result is the job or batch that `read` gives, once that has ended."""

    read: Callable[[], "Steps[Job | Batch]"]
    timeout: float

    def by_polling(self) -> "Steps[Job | Batch]":
        deadline, pause = time.monotonic() + self.timeout, 0.01
        while (latest := (yield from self.read())).ended_at is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"still {latest.status} after {self.timeout:g} s")
            yield min(pause := pause * 1.5, 1, left)
        return latest


Step = HttpStep | WaitStep | float
StepResult = httpx.Response | httpx.RequestError | Job | Batch | None
Steps = Generator[Step, StepResult, T]


def run(steps: Steps[T], take: Callable[[Step], StepResult]) -> T:
    result: StepResult = None
    while True:
        try:
            step = steps.send(result)
        except StopIteration as end:
            return cast(T, end.value)
        result = take(step)


async def run_async(steps: Steps[T], take: Callable[[Step], Awaitable[StepResult]]) -> T:
    result: StepResult = None
    while True:
        try:
            step = steps.send(result)
        except StopIteration as end:
            return cast(T, end.value)
        result = await take(step)


def take(step: Step, http: httpx.Client) -> StepResult:
    if isinstance(step, WaitStep):
        return run(step.by_polling(), lambda each: take(each, http))
    if not isinstance(step, HttpStep):
        time.sleep(step)
        return None
    try:
        return http.request(step.method, step.path, content=step.content, headers=step.headers)
    except httpx.RequestError as error:
        return error


async def take_async(step: Step, http: httpx.AsyncClient) -> StepResult:
    if isinstance(step, WaitStep):
        return await run_async(step.by_polling(), lambda each: take_async(each, http))
    if not isinstance(step, HttpStep):
        await asyncio.sleep(step)
        return None
    try:
        return await http.request(step.method, step.path, content=step.content, headers=step.headers)
    except httpx.RequestError as error:
        return error
