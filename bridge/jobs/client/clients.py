"""The Python clients of the queue, blocking and async."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from bridge.jobs.client import queue_override
from bridge.jobs.client.client_io import AsyncIo, BlockingIo, run_blocking
from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.client.operations import Operations

P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def _blocking(
    operation: Callable[Concatenate[Operations, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(operation(self._operations, *args, **kwargs))

    return _described_as(operation, method)


def _iterating(
    operation: Callable[Concatenate[Operations, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = operation(self._operations, *args, **kwargs)
        with suppress(StopAsyncIteration):
            while True:
                yield run_blocking(anext(items))

    return _described_as(operation, method)


def _described_as(operation: Callable[..., Any], method: Method) -> Method:
    """For `help` and for mocks. With `functools.wraps`, a mock would take the method for an async one."""
    for name in ("__name__", "__qualname__", "__doc__"):
        setattr(method, name, getattr(operation, name))
    method.__annotations__ = {
        name: hint for name, hint in operation.__annotations__.items() if name != "return"
    }
    vars(method)["__signature__"] = inspect.signature(operation).replace(
        return_annotation=inspect.Signature.empty
    )
    return method


def _connection(url: str | None, token: str | None) -> QueueConnection:
    given = {name: value for name, value in [("QUEUE_URL", url), ("QUEUE_TOKEN", token)] if value}
    return queue_override.active.connection if queue_override.active else QueueConnection.load(**given)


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
        connection = _connection(url, token)
        self._http = httpx.Client(**connection.http_options(), transport=transport)
        self._operations = Operations(connection, BlockingIo(self._http), patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    submit = _blocking(Operations.submit)
    submit_many = _blocking(Operations.submit_many)
    signal = _blocking(Operations.signal)
    get = _blocking(Operations.get)
    wait = _blocking(Operations.wait)
    attempts = _blocking(Operations.attempts)
    steps = _iterating(Operations.steps)
    children = _blocking(Operations.children)
    story = _blocking(Operations.story)
    stories = _blocking(Operations.stories)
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
    audit = _iterating(Operations.audit)
    stats = _blocking(Operations.stats)


class AsyncClient(Operations):
    """`Client` for asyncio. Await its methods, and read its listings with `async for`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 30,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        connection = _connection(url, token)
        self._http = httpx.AsyncClient(**connection.http_options(), transport=transport)
        super().__init__(connection, AsyncIo(self._http), patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()
