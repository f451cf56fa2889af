"""What every client in the process uses while a test's queue is open."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from bridge.jobs.client import queue_override
from bridge.jobs.client.client_io import AsyncIo, BlockingIo, Ending, Read, run_blocking
from bridge.testing.outboxes import Outboxes
from bridge.testing.service import CONNECTION, InProcessService
from bridge.testing.threads import off_the_loop

# Runs jobs until the function returns True or that many seconds have passed.
RunUntil = Callable[[Callable[[], bool], float], object]


@contextmanager
def clients_calling(service: InProcessService, run_until: RunUntil, outboxes: Outboxes) -> Iterator[None]:
    """Requests go to the service, and a wait runs jobs on the test's clock."""
    blocking = _Blocking(service.http, run_until)
    awaiting = _Async(httpx.AsyncClient(**CONNECTION.http_options(), transport=service), run_until)
    queue_override.active = queue_override.QueueOverride(
        CONNECTION, {BlockingIo: blocking, AsyncIo: awaiting}, outboxes.watch
    )
    try:
        yield
    finally:
        queue_override.active = None


@dataclass
class _Blocking(BlockingIo):
    run_until: RunUntil

    async def once_ended(self, read: Read[Ending], timeout: float) -> Ending:
        return _run_to_end(self.run_until, lambda: run_blocking(read()), timeout)


@dataclass
class _Async(AsyncIo):
    run_until: RunUntil

    async def once_ended(self, read: Read[Ending], timeout: float) -> Ending:
        return await off_the_loop(lambda: _run_to_end(self.run_until, lambda: asyncio.run(read()), timeout))


def _run_to_end(run_until: RunUntil, read: Callable[[], Ending], timeout: float) -> Ending:
    run_until(lambda: read().ended_at is not None, timeout)
    if (latest := read()).ended_at is None:
        raise TimeoutError(f"still {latest.status} after {timeout:g} s on the test's clock")
    return latest
