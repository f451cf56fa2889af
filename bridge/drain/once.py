"""One tick with no Celery."""

import asyncio
from dataclasses import dataclass

from bridge.drain.bus.settlement import Action
from bridge.drain.parts import Parts
from bridge.drain.replica import Replica
from bridge.drain.verdict import Outcome
from bridge.errors import BridgeError

_BUS_FAILURES_IN_A_ROW = 3
_BUS_FAILURES_IN_ALL = 10  # for a bus that takes connections and then answers nothing


@dataclass(frozen=True)
class Counts:
    received: int
    submitted: int
    duplicates: int
    completed: int
    dead_lettered: int
    abandoned: int


@dataclass(frozen=True)
class Tick:
    counts: Counts
    paused: bool
    outage: str | None  # why the gate is shut
    error: BridgeError | None  # the bus could not be used


async def drain_once(parts: Parts, stop: asyncio.Event | None = None) -> Tick:
    """Ends at its bound, on an empty entity or when the gate shuts, and hands back what it still holds."""
    gate, stop = parts.gate, stop or asyncio.Event()
    async with Replica(parts).running() as replica:
        replica.tick()
        while not (stop.is_set() or _blocked(parts) or _done(replica, parts.budget.left <= 0)):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        error = parts.bus.error
        gate.shut_if_failing()
    outcomes, settled = parts.submitter.outcomes, parts.settled
    counts = Counts(
        received=parts.receipts,
        submitted=outcomes[Outcome.ACCEPTED],
        duplicates=outcomes[Outcome.DUPLICATE],
        completed=settled[Action.COMPLETE],
        dead_lettered=settled[Action.DEAD_LETTER],
        abandoned=settled[Action.ABANDON] + settled[Action.RELEASE],
    )
    return Tick(counts, gate.paused, gate.ledger_error or gate.shut_reason, error)


def _blocked(parts: Parts) -> bool:
    """A gate that was shut at the start gets one probe. A connection that breaks under way is reopened."""
    gate, bus = parts.gate, parts.bus
    tried = parts.receipts or gate.failing or gate.retry_after
    hopeless = bus.failures > _BUS_FAILURES_IN_A_ROW or bus.total_failures > _BUS_FAILURES_IN_ALL
    no_bus = bus.error and (not parts.receipts or hopeless)
    return bool(gate.paused or gate.ledger_error or no_bus or (gate.shut_reason and tried))


def _done(replica: Replica, budget_spent: bool) -> bool:
    return not replica.loop.busy and (budget_spent or replica.loop.empty)
