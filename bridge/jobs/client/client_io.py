"""How a client sends, sleeps and waits: on an event loop, or by blocking its thread.

The operations are written once, as coroutines. With `BlockingIo` they never suspend, so they need no loop.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import httpx

from bridge.jobs.wire import Batch, Job

T = TypeVar("T")
Ending = TypeVar("Ending", Job, Batch)
Read = Callable[[], Coroutine[Any, Any, T]]


class ClientIo(ABC):
    @abstractmethod
    async def request(self, method: str, path: str, **parts: Any) -> httpx.Response: ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    async def once_ended(self, read: Read[Ending], timeout: float) -> Ending:
        deadline, pause = time.monotonic() + timeout, 0.01
        while (latest := await read()).ended_at is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"still {latest.status} after {timeout:g} s")
            await self.sleep(min(pause := pause * 1.5, 1, left))
        return latest


@dataclass
class AsyncIo(ClientIo):
    http: httpx.AsyncClient

    async def request(self, method: str, path: str, **parts: Any) -> httpx.Response:
        return await self.http.request(method, path, **parts)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass
class BlockingIo(ClientIo):
    http: httpx.Client

    async def request(self, method: str, path: str, **parts: Any) -> httpx.Response:
        return self.http.request(method, path, **parts)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251


def run_blocking(operation: Awaitable[T]) -> T:
    """Runs an operation that uses `BlockingIo` to its end."""
    try:
        next(operation.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("a blocking operation was suspended")
