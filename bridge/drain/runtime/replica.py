"""One running bridge: it starts its routes, passes each tick to them, and shuts them down together."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from typing import Self

from bridge.drain.bus.client import cancel_all
from bridge.drain.destinations.publisher import DestinationPublisher
from bridge.drain.runtime.health import Health
from bridge.drain.runtime.ledger_sync import LedgerSync
from bridge.drain.runtime.route import Route
from bridge.drain.runtime.route_runner import RouteRunner
from bridge.drain.runtime.shared_beat import follow_shared_beat
from bridge.errors import BridgeError


class Replica:
    def __init__(
        self,
        routes: Sequence[Route],
        publishers: Sequence[DestinationPublisher] = (),
        *,
        shares_beat: bool = False,
    ) -> None:
        """`shares_beat` says that other workers may get some of the ticks."""
        self.routes, self._publishers, self._shares_beat = routes, publishers, shares_beat
        name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        # The ledger keeps one heartbeat under each name.
        self.runners = [RouteRunner(r, f"{name}/{r.name}" if len(routes) > 1 else name) for r in routes]
        self._sync = LedgerSync(self.runners)
        self._timings, self._tick_seconds = routes[0].intake.timings, routes[0].settings.tick_seconds
        self._loop = asyncio.get_running_loop()
        self.health = Health(self._tick_seconds, self._loop.time)
        self._budget_expiry: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Leaving the block stops receiving, and finishes or hands back what is in flight."""
        try:
            with self.health.catching_bugs():
                async with asyncio.TaskGroup() as group:
                    tasks = [task for runner in self.runners for task in runner.start(group)]
                    tasks.append(group.create_task(self._sync.run()))
                    tasks += [group.create_task(each.run()) for each in self._publishers]
                    if self._shares_beat:
                        tasks.append(group.create_task(follow_shared_beat(self.runners, self.health)))
                    yield self
                    await self._finish()
                    await cancel_all(tasks)
        except* BridgeError as errors:
            raise _first(errors) from None

    def tick(self, seconds: float = 0) -> None:
        """Grants each route its budget. With catch-up, it is refilled for the `seconds` until the next."""
        self.health.record_tick()
        for runner in self.runners:
            runner.tick(seconds)
        if self._budget_expiry:
            self._budget_expiry.cancel()
        if self._shares_beat:  # the next tick may go to another worker, and the two budgets must not add up
            self._budget_expiry = self._loop.call_later(self._tick_seconds, self._expire_budgets)

    def _expire_budgets(self) -> None:
        for runner in self.runners:
            runner.expire_budget()

    async def _finish(self) -> None:
        deadline = self._loop.time() + self._timings.shutdown_posts + self._timings.shutdown_settle

        async def finish(runner: RouteRunner) -> None:
            await runner.finish_messages(deadline)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._sync.exchange(), self._timings.shutdown_heartbeat)
            await runner.finish_events(deadline)

        async with asyncio.TaskGroup() as group:
            for runner in self.runners:
                group.create_task(finish(runner), context=runner.route.log_context.copy())


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
