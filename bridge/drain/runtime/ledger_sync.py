"""Writes the gates' changes and the heartbeats to the ledger, and reads back the shared gates and pauses.

All routes share each query, so that an idle route costs the database next to nothing.
"""

import time
from collections.abc import Sequence

from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger import shared_state
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.runtime.route_runner import RouteRunner


class LedgerSync:
    def __init__(self, runners: Sequence[RouteRunner]) -> None:
        self._runners, self._routes = runners, [runner.route for runner in runners]
        self._ledger = self._routes[0].ledger  # they all use one database
        self._written: dict[str, Heartbeat] = {}
        self._written_at = 0.0

    async def run(self) -> None:
        notifier = Notifier()
        for route in self._routes:
            route.notifier.listeners.add(notifier.fire)
        while True:
            for route in self._routes:
                route.log_context.run(route.intake.review)
            await self.exchange()
            await notifier.until(self._has_news, self._ledger.timings.sync_interval)

    async def exchange(self) -> None:
        routes = self._routes
        try:
            for route in routes:
                if update := route.intake.unwritten:
                    await shared_state.write_gate_update(route.ledger, update)
                    if route.intake.unwritten is update:
                        route.intake.unwritten = None
            await self._write_heartbeats()
            states = await shared_state.read_shared_states(self._ledger, [r.ledger.scope for r in routes])
            for route, state in zip(routes, states, strict=True):
                route.log_context.run(route.intake.sync, state)
        except DatabaseUnavailable as error:
            for route in routes:
                route.log_context.run(route.intake.lose_ledger, str(error))

    def _has_news(self) -> bool:
        return any(route.intake.unwritten and not route.intake.ledger_error for route in self._routes)

    async def _write_heartbeats(self) -> None:
        heartbeats = {runner.route.ledger.scope: runner.heartbeat() for runner in self._runners}
        # After an error, only a write shows that the ledger is back.
        lost = any(route.intake.ledger_error for route in self._routes)
        due = lost or time.monotonic() > self._written_at + shared_state.HEARTBEAT_SECONDS
        if due or heartbeats != self._written:
            await shared_state.write_heartbeats(self._ledger, heartbeats)
            self._written, self._written_at = heartbeats, time.monotonic()
