"""The threads that let a test wait for a coroutine, and an async test wait for blocking code."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from bridge.worker.execution import integrations

T = TypeVar("T")


@contextmanager
def loop_in_thread(name: str) -> Iterator[asyncio.AbstractEventLoop]:
    """Tasks that are left at the end are cancelled."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def in_new_thread(function: Callable[[], T]) -> Future[T]:
    """Not in the loop's own pool, which callers that wait for jobs could fill while the jobs need it."""

    def call() -> T:
        try:
            return function()
        finally:
            integrations.close_django_connections()  # or Django could not drop its test database

    pool = ThreadPoolExecutor(1, "jobs")
    try:
        return pool.submit(contextvars.copy_context().run, call)
    finally:
        pool.shutdown(wait=False)


async def off_the_loop(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_new_thread(function))


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
