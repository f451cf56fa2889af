"""Runs a single tick without Celery, for `sbridge drain`."""

import asyncio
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
    clock = asyncio.get_running_loop().time
    async with Replica(routes).running() as replica:
        replica.tick()
        started = clock()
        while len(errors) < len(routes):
            await asyncio.sleep(0.02)
            seconds = clock() - started
            bug = BridgeError(replica.health.bug) if replica.health.bug else None
            for route in routes:
                if route not in errors and (bug or stop.is_set() or _is_over(route, seconds)):
                    errors[route] = bug or route.bus.error
                    route.log_context.run(_leave_gate, route.intake.gate)
                    route.intake.stop()
    return {route.name: _result(route, errors[route]) for route in routes}


def _leave_gate(gate: Gate) -> None:
    """The run cannot wait for proof, so it takes a failure for an outage unless it has seen otherwise."""
    if gate.failing and not gate.recovered:
        gate.shut(gate.reason)


def _result(route: Route, error: BridgeError | None) -> TickResult:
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
    return TickResult(counts, intake.paused, intake.ledger_error or intake.gate.shut_reason, error)


def _is_over(route: Route, seconds: float) -> bool:
    """A gate that was shut at the start gets one probe, and a connection that breaks is reopened."""
    intake, gate, bus = route.intake, route.intake.gate, route.bus
    tried = route.budget.spent or gate.failing or route.prober.has_searched
    if route.settings.sessions and not route.budget.spent:
        # The broker offers the sessions that failed first, so one probe would never get past them.
        tried = gate.first_try_failed or (bool(route.holds) and seconds > intake.timings.session_search)
    hopeless = bus.failures > _BUS_FAILURES_IN_A_ROW or bus.total_failures > _BUS_FAILURES_IN_ALL
    no_bus = bus.error and (not route.budget.spent or hopeless)
    full = len(route.holds) >= route.holds.most
    done = not route.consumer.busy and (route.budget.left <= 0 or route.consumer.empty or full)
    return bool(done or intake.paused or intake.ledger_error or no_bus or (gate.shut_reason and tried))
