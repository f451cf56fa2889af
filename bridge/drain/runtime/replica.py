"""One running bridge: it starts a route's tasks, grants its budget at each tick, and shuts it down."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator
from typing import Self

import structlog

from bridge.drain.bus.client import cancel_all
from bridge.drain.events.tasks import EventTasks
from bridge.drain.ledger.retention import keep_pruning
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.runtime.ledger_sync import LedgerSync
from bridge.drain.runtime.route import Route
from bridge.errors import BridgeError

log = structlog.get_logger()

_CEILING_LOG_SECONDS = 300
_RAISE_THE_CEILING = "raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true"


class Replica:
    def __init__(self, route: Route) -> None:
        self.route = route
        self._name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._sync = LedgerSync(route.ledger, route.intake, self._heartbeat)
        self._events = None
        if route.recorder:
            self._events = EventTasks(route.settings, route.bus, route.target, route.reader, route.recorder)
            meaning = "How long the oldest unpublished event has waited"
            route.submitter.metrics.gauge("bridge_outbox_lag_seconds", meaning, self._events.lag_seconds)
        self._alive_at = time.monotonic()  # the start, and then the latest tick
        self._tick_at: float | None = None  # the latest tick, by the ledger's clock
        self._ceiling_logged_at = -math.inf

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Leaving the block stops receiving, and finishes or hands back what is in flight."""
        route = self.route
        background = [
            route.consumer.run(route.notifier),
            self._sync.run(route.notifier),
            route.submitter.renew_claims(),
            keep_pruning(route.ledger, route.settings.retention_days),
            *([self._events.run()] if self._events else []),
        ]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(work) for work in background]
                yield self
                await self._finish()
                await cancel_all(tasks)
        except* BridgeError as errors:
            raise _first(errors) from None

    def tick(self, seconds: float = 0) -> None:
        """Grants a budget. With catch-up, it is refilled for the `seconds` until the next tick is due."""
        settings = self.route.settings
        self._alive_at, self._tick_at = time.monotonic(), self.route.ledger.now()
        self.route.budget.grant(settings.max_messages, refill_for=seconds if settings.catch_up else 0)

    @property
    def ticking(self) -> bool:
        """The health check. Ticks continue during an outage, so it fails only when a restart could help."""
        return time.monotonic() - self._alive_at < 2 * self.route.settings.tick_seconds + 5

    async def _finish(self) -> None:
        route, timings = self.route, self.route.intake.timings
        route.intake.stop()
        deadline = time.monotonic() + timings.shutdown_posts + timings.shutdown_settle
        route.submitter.cut_short(timings.shutdown_posts)
        if route.consumer.tasks:
            await asyncio.wait(route.consumer.tasks, timeout=deadline - time.monotonic())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._sync.exchange(), timings.shutdown_heartbeat)
        if self._events:
            await self._events.finish(deadline - time.monotonic())

    def _heartbeat(self) -> Heartbeat:
        settings, intake, error = self.route.settings, self.route.intake, self.route.bus.error
        spent = self._tick_at is not None and self.route.budget.left <= 0
        at_ceiling = spent and self.route.consumer.backlog and intake.open and not settings.catch_up
        if at_ceiling and time.monotonic() > self._ceiling_logged_at + _CEILING_LOG_SECONDS:
            self._ceiling_logged_at = time.monotonic()
            ceiling = {"messages": settings.max_messages, "every_seconds": settings.tick_seconds}
            log.warning("ceiling_reached", **ceiling, fix=_RAISE_THE_CEILING)
        return Heartbeat(
            name=self._name,
            tick_at=self._tick_at,
            tick_seconds=settings.tick_seconds,
            max_messages=settings.max_messages,
            catch_up=settings.catch_up,
            at_ceiling=at_ceiling,
            shut_reason=intake.gate.shut_reason,
            bus_error=str(error) if error else None,
            stopped=intake.stopping,
        )


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
