"""What replicas and operators share through the ledger: the gate, the pause and heartbeats."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    text,
    update,
)

from bridge.drain.domain.correlation import FAILED_STATES
from bridge.drain.domain.gate import GateState, SharedState
from bridge.drain.domain.troubles import Trouble
from bridge.drain.domain.verdict import LONGEST_RETRY_AFTER
from bridge.drain.ledger.minutes import Minute, add_to_minutes
from bridge.drain.ledger.schema import correlations, gates, replicas
from bridge.drain.ledger.store import Ledger

HEARTBEAT_SECONDS = 2
LIVE_SECONDS = 5 * HEARTBEAT_SECONDS
_GONE_AFTER_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Heartbeat:
    name: str
    tick_at: float | None
    tick_seconds: float
    max_messages: int
    catch_up: bool
    at_ceiling: bool  # messages wait, and only the budget keeps them waiting
    shut_reason: str | None
    stopped: bool
    target_answer: str | None = None  # the status and the words of the latest failure, while POSTs fail
    troubles: tuple[Trouble, ...] = ()

    @classmethod
    def of(cls, row: Row[Any]) -> Self:
        troubles: Any = msgspec.json.decode(row.troubles or "[]", type=tuple[Trouble, ...])
        return cls(**{field.name: getattr(row, field.name) for field in fields(cls)} | {"troubles": troubles})

    def as_row(self) -> dict[str, Any]:
        return asdict(self) | {"troubles": msgspec.json.encode(self.troubles).decode()}


async def read_shared_states(ledger: Ledger, scopes: Sequence[str]) -> list[SharedState]:
    rows = await ledger.read(lambda connection: connection.execute(_READ_GATES, {"scopes": scopes}).all())
    found = {
        row.scope: SharedState(GateState(row.state), row.reason, row.paused_at is not None, row.retry_at)
        for row in rows
    }
    return [found.get(scope) or SharedState() for scope in scopes]


async def write_gate(ledger: Ledger, state: GateState, reason: str) -> None:
    since = case((gates.c.state == state, gates.c.since), else_=ledger.now())
    await _change_gate(ledger, update(gates).values(state=state, reason=reason, since=since))


async def set_paused(ledger: Ledger, paused: bool) -> None:
    """Resuming also ends the waits."""
    if not paused:
        await end_waits(ledger)
    paused_at = func.coalesce(gates.c.paused_at, ledger.now()) if paused else None
    await _change_gate(ledger, update(gates).values(paused_at=paused_at))


async def end_waits(ledger: Ledger) -> None:
    """Has every throttled message tried again now, whatever its `Retry-After` says."""
    now = ledger.now()
    leases = update(correlations).where(under_retry_after(ledger.scope, now)).values(lease_until=0)
    await ledger.write(lambda connection: connection.execute(leases).rowcount)
    await _change_gate(ledger, update(gates).values(retry_at=now))


def under_retry_after(scope: str, now: float) -> ColumnElement[bool]:
    """Selects the correlations whose `Retry-After` is in force."""
    recent = (correlations.c.scope == scope) & (correlations.c.updated_at > now - LONGEST_RETRY_AFTER)
    return recent & correlations.c.state.in_(FAILED_STATES) & (correlations.c.lease_until > now)


async def write_heartbeats(
    ledger: Ledger, by_scope: Mapping[str, Heartbeat], minutes: Mapping[str, Minute]
) -> None:
    def write(connection: Connection) -> None:
        ledger.set_clock(connection)
        now = ledger.now()
        rows = [each.as_row() | {"scope": scope, "seen_at": now} for scope, each in by_scope.items()]
        changes = [row | {"replica": row["name"]} for row in rows]
        if connection.execute(_UPDATE_HEARTBEAT, changes).rowcount < len(rows):
            ours = replicas.c.name.in_([each.name for each in by_scope.values()])
            gone = replicas.c.seen_at < now - _GONE_AFTER_SECONDS
            connection.execute(delete(replicas).where(replicas.c.scope.in_(by_scope), ours | gone))
            connection.execute(insert(replicas), rows)
        add_to_minutes(connection, minutes)

    await ledger.write(write)


_READ_GATES = select(gates).where(gates.c.scope.in_(bindparam("scopes", expanding=True)))
_UPDATE_HEARTBEAT = update(replicas).where(replicas.c.name == bindparam("replica"))
_ENSURE_GATE = text(
    f"INSERT INTO {gates.name} (scope, state, reason, since, retry_at) "
    "VALUES (:scope, 'open', '', :now, 0) ON CONFLICT DO NOTHING"
)


async def _change_gate(ledger: Ledger, change: Any) -> None:
    def write(connection: Connection) -> None:
        connection.execute(_ENSURE_GATE, {"scope": ledger.scope, "now": ledger.now()})
        connection.execute(change.where(gates.c.scope == ledger.scope))

    await ledger.write(write)
