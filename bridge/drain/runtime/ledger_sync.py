"""Writes the gates' changes and the heartbeats to the ledger, and reads back the shared gates and pauses.

All routes share each query, so that an idle route costs the database next to nothing.
"""

import asyncio
from collections.abc import Sequence

from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger import shared_state
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.runtime.route_runner import RouteRunner


class LedgerSync:
    def __init__(self, runners: Sequence[RouteRunner]) -> None:
        self._runners, self._routes = runners, [runner.route for runner in runners]
        self._ledger = self._routes[0].ledger  # they all use one database
        self._written: dict[str, Heartbeat] = {}
        self._written_at = 0.0

    async def run(self) -> None:
        while True:
            for route in self._routes:
                route.log_context.run(route.intake.review)
            await self.exchange()
            await asyncio.sleep(self._ledger.timings.sync_interval)

    async def exchange(self) -> None:
        routes = self._routes
        try:
            for route in routes:
                if route.intake.unwritten:
                    state = route.intake.gate.state
                    await shared_state.write_gate(route.ledger, state, route.intake.gate.reason)
                    route.intake.written = state
            await self._write_heartbeats()
            states = await shared_state.read_shared_states(self._ledger, [r.ledger.scope for r in routes])
            for route, shared in zip(routes, states, strict=True):
                route.log_context.run(route.intake.sync, shared)
        except DatabaseUnavailable as error:
            for route in routes:
                route.log_context.run(route.intake.lose_ledger, str(error))

    async def _write_heartbeats(self) -> None:
        heartbeats = {runner.route.ledger.scope: runner.heartbeat() for runner in self._runners}
        # After an error, only a write shows that the ledger is back.
        lost = any(route.intake.ledger_error for route in self._routes)
        now = asyncio.get_running_loop().time()
        if lost or now > self._written_at + shared_state.HEARTBEAT_SECONDS or heartbeats != self._written:
            minutes = {
                r.route.ledger.scope: each for r in self._runners if (each := r.condition.take_minute())
            }
            await shared_state.write_heartbeats(self._ledger, heartbeats, minutes)
            self._written, self._written_at = heartbeats, now
