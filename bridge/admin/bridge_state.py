"""Reads the replicas, the gate and the pause from the ledger, and pauses or resumes the bridge."""

from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection, func, select

from bridge.admin.audit_trail import audited
from bridge.admin.event_reports import EventsSummary, read_events_summary
from bridge.admin.ledger_access import has_ledger, unused_ledger_warning
from bridge.drain.domain.gate import GateState
from bridge.drain.ledger.schema import correlations, gates, replicas
from bridge.drain.ledger.shared_state import LIVE_SECONDS, Heartbeat, end_waits, set_paused, under_retry_after
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.time_formats import utc_datetime


@dataclass(frozen=True)
class GateSummary:
    state: GateState
    reason: str | None = None
    since: datetime | None = None
    retry_after_seconds: float = 0
    target_answer: str | None = None  # the status and the target's own words, while the gate is not open


@dataclass(frozen=True)
class BridgeState:
    """The defaults describe a ledger that does not exist."""

    now: float = 0
    last_seen_at: float | None = None  # of any replica
    last_tick_at: float | None = None
    live: tuple[Heartbeat, ...] = ()
    witnesses: tuple[Heartbeat, ...] = ()  # the live replicas, or else the one that ran last
    events: EventsSummary | None = None
    gate: GateSummary = GateSummary(GateState.OPEN)
    paused_at: float | None = None

    @property
    def known(self) -> bool:
        """Whether any replica has used this ledger. If none has, the bridge may be running on another one."""
        return self.last_seen_at is not None


@dataclass(frozen=True)
class PauseChange:
    entity: str
    paused: bool
    live_replicas: int
    warning: str | None


async def read_bridge_state(ledger: Ledger | None) -> BridgeState:
    return await ledger.read(lambda c: _read(c, ledger.scope, ledger.now())) if ledger else BridgeState()


async def change_pause(settings: BridgeSettings, who: str, *, paused: bool) -> PauseChange:
    """Pausing creates the ledger if there is none, so that the bridge's first start is paused too."""
    state = BridgeState()
    if paused or await has_ledger(settings):
        async with audited(settings, who, "pause" if paused else "resume") as outcome:
            await set_paused(outcome.ledger, paused)
            state = await read_bridge_state(outcome.ledger)
    warning = None if state.known else unused_ledger_warning(settings)
    return PauseChange(settings.scope, paused, len(state.live), warning)


async def retry_now(settings: BridgeSettings, who: str) -> None:
    async with audited(settings, who, "end the waits") as outcome:
        await end_waits(outcome.ledger)


def _read(connection: Connection, scope: str, now: float) -> BridgeState:
    rows = connection.execute(
        select(replicas).where(replicas.c.scope == scope).order_by(replicas.c.name)
    ).all()
    saved = connection.execute(select(gates).where(gates.c.scope == scope)).first()
    live = tuple(Heartbeat.of(row) for row in rows if not row.stopped and row.seen_at > now - LIVE_SECONDS)
    witnesses = live or tuple(map(Heartbeat.of, sorted(rows, key=lambda row: row.seen_at)[-1:]))
    gate = GateSummary(GateState.OPEN)
    if saved:
        latest = select(func.max(correlations.c.lease_until)).where(under_retry_after(scope, now))
        until = connection.scalar(latest) if saved.state == GateState.SHUT else None
        wait = round(max(0, (until or now) - now), 1)
        gate = GateSummary(GateState(saved.state), saved.reason or None, utc_datetime(saved.since), wait)
    # Each replica has a gate of its own, and knows how the target fails now. The ledger knows how that began.
    reason = next((replica.shut_reason for replica in witnesses if replica.shut_reason), None)
    if reason and gate.state is GateState.SHUT:
        gate = replace(gate, reason=reason)
    elif reason and live:
        gate = GateSummary(GateState.SHUT, reason)
    if gate.state is not GateState.OPEN:
        gate = replace(
            gate, target_answer=next(filter(None, (each.target_answer for each in witnesses)), None)
        )
    return BridgeState(
        now=now,
        last_seen_at=max((row.seen_at for row in rows), default=None),
        last_tick_at=max((row.tick_at for row in rows if row.tick_at), default=None),
        live=live,
        witnesses=witnesses,
        gate=gate,
        paused_at=saved.paused_at if saved else None,
        events=read_events_summary(connection, scope, now),
    )
