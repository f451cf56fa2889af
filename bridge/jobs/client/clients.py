"""The Python clients of the queue. They carry out the steps of `operations`, blocking or async."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from bridge.jobs.client import queue_override
from bridge.jobs.client.io_steps import Step, StepResult, Steps, run, run_async, take, take_async
from bridge.jobs.client.operations import Operations, Pages

P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def _blocking(
    operation: Callable[Concatenate[Operations, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self._operations, *args, **kwargs), self._take)

    return _described_as(operation, method)


def _iterating(
    operation: Callable[Concatenate[Operations, P], Pages[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        for page in operation(self._operations, *args, **kwargs):
            yield from run(page, self._take)

    return _described_as(operation, method)


def _awaiting(
    operation: Callable[Concatenate[Operations, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(self._operations, *args, **kwargs), self._take)

    return _described_as(operation, method)


def _async_iterating(
    operation: Callable[Concatenate[Operations, P], Pages[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncIterator[T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        for page in operation(self._operations, *args, **kwargs):
            for item in await run_async(page, self._take):
                yield item

    return _described_as(operation, method)


def _described_as(operation: Callable[..., Any], method: Method) -> Method:
    """For `help` and for mocks: the operation's name, docstring and parameters."""
    functools.update_wrapper(method, operation, ("__name__", "__qualname__", "__doc__"))
    vars(method)["__signature__"] = inspect.signature(operation).replace(
        return_annotation=inspect.Signature.empty
    )
    return method


class Client:
    """Calls the queue at `url` (default `QUEUE_URL`) with `token` (default `QUEUE_TOKEN`). Thread-safe.

    Reads and submits are repeated for up to `patience` seconds while the queue is down or busy. Each
    submit carries an idempotency key, so that is safe. What still fails raises `QueueError`.
    `transport` replaces httpx's network transport.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 30,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._operations = Operations(url, token, patience)
        self._http = httpx.Client(**self._operations.connection.http_options(), transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    submit = _blocking(Operations.submit)
    submit_many = _blocking(Operations.submit_many)
    get = _blocking(Operations.get)
    wait = _blocking(Operations.wait)
    attempts = _blocking(Operations.attempts)
    jobs = _iterating(Operations.jobs)
    cancel = _blocking(Operations.cancel)
    retry = _blocking(Operations.retry)
    act_on_jobs = _blocking(Operations.act_on_jobs)
    delete = _blocking(Operations.delete)
    create_batch = _blocking(Operations.create_batch)
    get_batch = _blocking(Operations.get_batch)
    wait_batch = _blocking(Operations.wait_batch)
    batches = _iterating(Operations.batches)
    batch_results = _iterating(Operations.batch_results)
    close_batch = _blocking(Operations.close_batch)
    cancel_batch = _blocking(Operations.cancel_batch)
    pause_queue = _blocking(Operations.pause_queue)
    resume_queue = _blocking(Operations.resume_queue)
    clear_queue = _blocking(Operations.clear_queue)
    workers = _blocking(Operations.workers)
    stats = _blocking(Operations.stats)

    def _take(self, step: Step) -> StepResult:
        return queue_override.active.take(step) if queue_override.active else take(step, self._http)


class AsyncClient:
    """`Client` for asyncio. Await its methods, and read its listings with `async for`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 30,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._operations = Operations(url, token, patience)
        self._http = httpx.AsyncClient(**self._operations.connection.http_options(), transport=transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    submit = _awaiting(Operations.submit)
    submit_many = _awaiting(Operations.submit_many)
    get = _awaiting(Operations.get)
    wait = _awaiting(Operations.wait)
    attempts = _awaiting(Operations.attempts)
    jobs = _async_iterating(Operations.jobs)
    cancel = _awaiting(Operations.cancel)
    retry = _awaiting(Operations.retry)
    act_on_jobs = _awaiting(Operations.act_on_jobs)
    delete = _awaiting(Operations.delete)
    create_batch = _awaiting(Operations.create_batch)
    get_batch = _awaiting(Operations.get_batch)
    wait_batch = _awaiting(Operations.wait_batch)
    batches = _async_iterating(Operations.batches)
    batch_results = _async_iterating(Operations.batch_results)
    close_batch = _awaiting(Operations.close_batch)
    cancel_batch = _awaiting(Operations.cancel_batch)
    pause_queue = _awaiting(Operations.pause_queue)
    resume_queue = _awaiting(Operations.resume_queue)
    clear_queue = _awaiting(Operations.clear_queue)
    workers = _awaiting(Operations.workers)
    stats = _awaiting(Operations.stats)

    async def _take(self, step: Step) -> StepResult:
        return await (
            queue_override.active.take_async(step) if queue_override.active else take_async(step, self._http)
        )
