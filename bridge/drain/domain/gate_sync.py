"""How the replicas' gates follow each other, through a copy of the gate in the ledger."""

from dataclasses import dataclass, replace

from bridge.drain.domain.gate import Gate, GateState, GateUpdate


@dataclass(frozen=True, slots=True)
class SharedState:
    """The gate and the pause, as the ledger has them."""

    state: GateState = GateState.OPEN
    reason: str = ""
    paused: bool = False
    resumed_at: float = 0  # changes when `sbridge resume` ends the waits for Retry-After


def merge(unwritten: GateUpdate | None, update: GateUpdate, *, shut: bool) -> GateUpdate:
    """The one update to write, when the gate makes a second before the first has been written."""
    if unwritten is None or update.replaces == tuple(GateState):
        return update
    return unwritten if shut else replace(update, replaces=(*unwritten.replaces, *update.replaces))


def follow(gate: Gate, shared: SharedState, *, starting: bool) -> bool:
    """Returns True if the ledger shuts the gate. It never opens it: the target may fail only for us."""
    shuts = shared.state is GateState.SHUT or (starting and shared.state is GateState.FAILING)
    if gate.is_shut or not shuts:
        return False
    gate.follow_shut(shared.reason)
    if starting:  # or every restart would cost some messages a delivery
        gate.lose_patience()
    return True
