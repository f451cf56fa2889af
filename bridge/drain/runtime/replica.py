"""One running bridge: it starts its routes, passes each tick to them, and shuts them down together."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import AsyncIterator, Sequence
from typing import Self

from bridge.drain.bus.client import cancel_all
from bridge.drain.runtime.ledger_sync import LedgerSync
from bridge.drain.runtime.route import Route
from bridge.drain.runtime.route_runner import RouteRunner
from bridge.errors import BridgeError


class Replica:
    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        # The ledger keeps one heartbeat under each name.
        self._runners = [RouteRunner(r, f"{name}/{r.name}" if len(routes) > 1 else name) for r in routes]
        self._sync = LedgerSync(self._runners)
        self._timings, self._tick_seconds = routes[0].intake.timings, routes[0].settings.tick_seconds
        self._alive_at = time.monotonic()  # the start, and then the latest tick

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Leaving the block stops receiving, and finishes or hands back what is in flight."""
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [task for runner in self._runners for task in runner.start(group)]
                tasks.append(group.create_task(self._sync.run()))
                yield self
                await self._finish()
                await cancel_all(tasks)
        except* BridgeError as errors:
            raise _first(errors) from None

    def tick(self, seconds: float = 0) -> None:
        """Grants each route its budget. With catch-up, it is refilled for the `seconds` until the next."""
        self._alive_at = time.monotonic()
        for runner in self._runners:
            runner.tick(seconds)

    @property
    def ticking(self) -> bool:
        """The health check. Ticks continue during an outage, so it fails only when a restart could help."""
        return time.monotonic() - self._alive_at < 2 * self._tick_seconds + 5

    async def _finish(self) -> None:
        deadline = time.monotonic() + self._timings.shutdown_posts + self._timings.shutdown_settle

        async def finish(runner: RouteRunner) -> None:
            await runner.finish_messages(deadline)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._sync.exchange(), self._timings.shutdown_heartbeat)
            await runner.finish_events(deadline)

        async with asyncio.TaskGroup() as group:
            for runner in self._runners:
                group.create_task(finish(runner), context=runner.route.log_context.copy())


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
