"""The real queue service on a temporary SQLite file, with a transport in place of a port."""

import asyncio
import functools
import math
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
from fastapi import APIRouter
from pydantic import HttpUrl

from bridge.errors import BridgeError
from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.policies import MAX_SECONDS
from bridge.queue.api.app import App
from bridge.queue.domain.validation import Definitions
from bridge.queue.domain.waits import NEVER
from bridge.queue.service import open_queue
from bridge.queue.settings import QueueSettings
from bridge.queue.storage.opening import open_database
from bridge.testing.threads import in_new_thread, loop_in_thread

T = TypeVar("T")

# Nothing listens on port 0, so a client that outlives its test reaches no queue.
CONNECTION = QueueConnection.model_construct(url=HttpUrl("http://127.0.0.1:0"))


class NextDue(NamedTuple):
    """Times, which are infinite if there is no such thing."""

    job: float
    recurring: float


@functools.cache
def _empty_database() -> bytes:
    """Running the migrations would take longer than most tests do."""

    async def migrate(file: Path) -> None:
        async with open_database(f"sqlite:///{file}"):
            pass

    with tempfile.TemporaryDirectory(prefix="sbridge-") as folder:
        asyncio.run(migrate(file := Path(folder, "queue.db")))
        return file.read_bytes()


class InProcessService(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """It has an event loop of its own, so any thread and any other loop can call it."""

    def __init__(self, definitions: Definitions, now: float) -> None:
        self._definitions, self.now = definitions, now
        self._loop: asyncio.AbstractEventLoop | None = None
        self.http = httpx.Client(**CONNECTION.http_options(), transport=self)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="sbridge-") as folder, loop_in_thread("queue") as self._loop:
            Path(folder, "queue.db").write_bytes(in_new_thread(_empty_database).result())
            # Constructed, since loading would read the environment. Nothing that a test made is deleted.
            settings = QueueSettings.model_construct(
                database_url=f"sqlite:///{folder}/queue.db", retention_days=MAX_SECONDS / 86_400
            )
            stack, opening = AsyncExitStack(), open_queue(settings, self._definitions, lambda: self.now)
            try:
                self._queue = self._start(stack.enter_async_context(opening)).result()
                self._app = httpx.ASGITransport(App(self._queue, settings, APIRouter()))
                yield
            finally:
                self._start(stack.aclose()).result()
                self._loop = None

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._start(self._answer(request)).result()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await asyncio.wrap_future(self._start(self._answer(request)))

    def work(self, body: object, parse: Callable[[bytes], T]) -> T:
        """Calls `POST /v1/work`. Raises `QueueError`."""
        reply = self.http.post("v1/work", content=msgspec.json.encode(body))
        return CONNECTION.read(reply.status_code, reply.headers, reply.content, parse)

    def move_to(self, time: float) -> None:
        """Sets the clock, and does what the timer would have done by then."""
        self.now = max(self.now, time)
        due = self._queue.timer.due  # not `timer.tick`, which would take this for a step of the clock
        while self._start(due.run(*self._look())).result() <= 0:
            pass

    def sweep(self) -> None:
        """Expires idle batches and old idempotency keys."""
        self._start(self._queue.timer.due.sweep(self.now)).result()

    def next_due(self) -> NextDue:
        now, (job, recurring, rate_limited) = self._look()
        due = now + min(job, rate_limited)
        return NextDue(due if due < NEVER - 1 else math.inf, now + recurring)

    def _look(self) -> tuple[float, list[float]]:
        return self._start(self._queue.store.read(self._queue.timer.due.look)).result()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        reply = await self._app.handle_async_request(request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=await reply.aread())

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        if self._loop is None:
            coroutine.close()
            raise BridgeError("this InProcessQueue is closed")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
