"""Runs a single tick without Celery, for `sbridge drain`."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.drain.domain.gate import Gate
from bridge.drain.domain.settlement import Action
from bridge.drain.domain.verdict import Outcome
from bridge.drain.runtime.replica import Replica
from bridge.drain.runtime.route import Route
from bridge.errors import BridgeError

_BUS_FAILURES_IN_A_ROW = 3
_BUS_FAILURES_IN_ALL = 10  # for a bus that takes connections and then answers nothing


@dataclass(frozen=True)
class TickCounts:
    received: int
    submitted: int
    duplicates: int
    completed: int
    dead_lettered: int
    abandoned: int


@dataclass(frozen=True)
class TickResult:
    counts: TickCounts
    paused: bool
    outage: str | None  # why the gate is shut
    error: BridgeError | None  # the bus could not be used, or the bridge met a bug


async def drain_once(routes: Sequence[Route], stop: asyncio.Event | None = None) -> dict[str, TickResult]:
    """A route ends when its budget is spent, its entity is empty or its gate shuts. Nothing stays locked."""
    stop = stop or asyncio.Event()
    errors: dict[Route, BridgeError | None] = {}  # of the routes that have ended
    working: set[Route] = set()  # their last POST failed, but their target is not down
    async with Replica(routes).running() as replica:
        replica.tick()
        started = time.monotonic()
        while len(errors) < len(routes):
            await asyncio.sleep(0.02)
            seconds = time.monotonic() - started
            bug = BridgeError(replica.health.bug) if replica.health.bug else None
            for route in routes:
                if route not in errors and (bug or stop.is_set() or _is_over(route, seconds)):
                    errors[route] = bug or route.bus.error
                    if route.log_context.run(_leave_gate, route.intake.gate):
                        working.add(route)
                    route.intake.stop()
    return {route.name: _result(route, errors[route], working=route in working) for route in routes}


def _leave_gate(gate: Gate) -> bool:
    """Sets the state that the next run finds. Returns True if it shuts although the target works."""
    gate.review()
    if gate.failing and gate.accepted_amid_failures and not gate.is_shut:
        # Only for this replica: an outage may just have begun, so held messages are handed back as in one.
        gate.follow_shut("the last POST of this run failed")
        return True
    if gate.failing:
        gate.shut()
    return False


def _result(route: Route, error: BridgeError | None, *, working: bool) -> TickResult:
    intake = route.intake
    outcomes, settled = route.submitter.outcomes, route.settler.settled
    counts = TickCounts(
        received=route.budget.spent,
        submitted=outcomes[Outcome.ACCEPTED],
        duplicates=outcomes[Outcome.DUPLICATE],
        completed=settled[Action.COMPLETE],
        dead_lettered=settled[Action.DEAD_LETTER],
        abandoned=settled[Action.ABANDON] + settled[Action.RELEASE],
    )
    outage = intake.ledger_error or (None if working else intake.gate.shut_reason)
    return TickResult(counts, intake.paused, outage, error)


def _is_over(route: Route, seconds: float) -> bool:
    """A gate that was shut at the start gets one probe, and a connection that breaks is reopened."""
    intake, gate, bus = route.intake, route.intake.gate, route.bus
    tried = route.budget.spent or gate.failing or route.prober.must_wait
    if route.settings.sessions and not route.budget.spent:
        # The broker offers the sessions that failed first, so one probe would never get past them.
        tried = gate.untried_failed or (tried and seconds > intake.timings.session_search)
    hopeless = bus.failures > _BUS_FAILURES_IN_A_ROW or bus.total_failures > _BUS_FAILURES_IN_ALL
    no_bus = bus.error and (not route.budget.spent or hopeless)
    full = len(route.holds) >= route.holds.most
    done = not route.consumer.busy and (route.budget.left <= 0 or route.consumer.empty or full)
    return bool(done or intake.paused or intake.ledger_error or no_bus or (gate.shut_reason and tried))
