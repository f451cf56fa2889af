"""One route of a running replica: its tasks, its budget at each tick, its heartbeat and its shutdown."""

import asyncio
import math

import structlog

from bridge.drain.events.tasks import EventTasks
from bridge.drain.ledger.retention import keep_pruning
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.runtime.route import Route
from bridge.drain.target.words import own_words

log = structlog.get_logger()

_CEILING_LOG_SECONDS = 300
_RAISE_THE_CEILING = "raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true"


class RouteRunner:
    def __init__(self, route: Route, heartbeat_name: str) -> None:
        self.route, self._heartbeat_name = route, heartbeat_name
        meaning = "0 while the route cannot receive from Service Bus"
        route.submitter.metrics.gauge("bridge_bus_up", meaning, lambda: route.bus.error is None)
        self._events = None
        if route.recorder:
            self._events = EventTasks(
                route.settings, route.bus, route.target, route.reader, route.recorder, route.event_timings
            )
            meaning = "How long the oldest unpublished event has waited"
            route.submitter.metrics.gauge("bridge_outbox_lag_seconds", meaning, self._events.lag_seconds)
        self.tick_at: float | None = None  # the latest tick, by the ledger's clock
        self._has_budget = False
        self._ceiling_logged_at = -math.inf

    def start(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        route = self.route
        background = [
            route.consumer.run(),
            route.submitter.renew_claims(),
            keep_pruning(route.ledger, route.settings.retention_days),
            *([self._events.run()] if self._events else []),
        ]
        return [group.create_task(work, context=route.log_context.copy()) for work in background]

    def expire_budget(self) -> None:
        if not self.route.settings.catch_up:
            self._has_budget = False
            self.route.budget.grant(0)

    def tick(self, seconds: float) -> None:
        self._has_budget = True
        settings, self.tick_at = self.route.settings, self.route.ledger.now()
        self.route.budget.grant(settings.max_messages, lasts=seconds, refill=settings.catch_up)

    async def finish_messages(self, deadline: float) -> None:
        """Stops receiving, and finishes or hands back what is in flight."""
        route = self.route
        route.intake.stop()
        route.submitter.cut_short(route.intake.timings.shutdown_posts)
        if route.consumer.tasks:
            await asyncio.wait(route.consumer.tasks, timeout=deadline - route.intake.clock())

    async def finish_events(self, deadline: float) -> None:
        if self._events:
            await self._events.finish(deadline - self.route.intake.clock())

    def heartbeat(self) -> Heartbeat:
        settings, intake, error = self.route.settings, self.route.intake, self.route.bus.error
        spent = self._has_budget and self.route.budget.left <= 0
        at_ceiling = spent and self.route.consumer.backlog and intake.open and not settings.catch_up
        if at_ceiling and self.route.intake.clock() > self._ceiling_logged_at + _CEILING_LOG_SECONDS:
            self._ceiling_logged_at = self.route.intake.clock()
            ceiling = {"messages": settings.max_messages, "every_seconds": settings.tick_seconds}
            fix = settings.advice(_RAISE_THE_CEILING)
            self.route.log_context.run(log.warning, "ceiling_reached", **ceiling, fix=fix)
        return Heartbeat(
            name=self._heartbeat_name,
            tick_at=self.tick_at,
            tick_seconds=settings.tick_seconds,
            max_messages=settings.max_messages,
            catch_up=settings.catch_up,
            at_ceiling=at_ceiling,
            shut_reason=intake.gate.shut_reason,
            bus_error=str(error) if error else None,
            stopped=intake.stopping,
            throttled_at_cap=self.route.holds.throttled_at_cap,
            target_answer=self._target_answer(),
        )

    def _target_answer(self) -> str | None:
        failure = self.route.submitter.latest_failure
        if failure and self.route.intake.gate.failing and (words := own_words(*failure)):
            return f"{failure[0].summary}: {words}"
        return None
