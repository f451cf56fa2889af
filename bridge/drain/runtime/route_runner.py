"""One route of a running replica: its tasks, its budget at each tick, its heartbeat and its shutdown."""

import asyncio

from bridge.drain.events.tasks import EventTasks
from bridge.drain.ledger.retention import keep_pruning
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.runtime.condition import RouteCondition
from bridge.drain.runtime.route import Route


class RouteRunner:
    def __init__(self, route: Route, heartbeat_name: str) -> None:
        self.route, self._heartbeat_name = route, heartbeat_name
        meaning = "0 while the route cannot receive from Service Bus"
        route.submitter.metrics.gauge("bridge_bus_up", meaning, lambda: route.bus.error is None)
        self._events = None
        if route.recorder:
            self._events = EventTasks(
                route.settings,
                route.bus,
                route.target,
                route.reader,
                route.recorder,
                route.intake.window,
                route.event_timings,
            )
            meaning = "How long the oldest unpublished event has waited"
            route.submitter.metrics.gauge("bridge_outbox_lag_seconds", meaning, self._events.lag_seconds)
        self.tick_at: float | None = None  # the latest tick, by the ledger's clock
        self.condition = RouteCondition(route)
        self._has_budget = self._spent_last_budget = False

    def start(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        route = self.route
        background = [
            route.consumer.run(),
            route.submitter.renew_claims(),
            self.condition.counts.run(),
            keep_pruning(route.ledger, route.settings.retention_days),
            *([self._events.run()] if self._events else []),
        ]
        return [group.create_task(work, context=route.log_context.copy()) for work in background]

    def expire_budget(self) -> None:
        if not self.route.settings.catch_up:
            self._has_budget = False
            self.route.budget.grant(0)

    def tick(self, seconds: float) -> None:
        self._spent_last_budget = self._has_budget and self.route.budget.left <= 0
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
        route, settings, intake = self.route, self.route.settings, self.route.intake
        spent = self._has_budget and (route.budget.left <= 0 or self._spent_last_budget)
        at_ceiling = spent and route.consumer.backlog and intake.open and not settings.catch_up
        return Heartbeat(
            name=self._heartbeat_name,
            tick_at=self.tick_at,
            tick_seconds=settings.tick_seconds,
            max_messages=settings.max_messages,
            catch_up=settings.catch_up,
            at_ceiling=at_ceiling,
            shut_reason=intake.gate.shut_reason,
            stopped=intake.stopping,
            troubles=self.condition.troubles(at_ceiling=at_ceiling),
            target_answer=self.condition.target_answer(),
        )
