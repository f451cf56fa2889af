"""Reads the replicas, the gate and the pause from the ledger, and pauses or resumes the bridge."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, func, select

from bridge.admin.audit_trail import audited
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.time_formats import format_duration, utc_datetime
from bridge.drain.domain.gate import GateState
from bridge.drain.ledger.schema import correlations, gates, replicas
from bridge.drain.ledger.shared_state import LIVE_SECONDS, Heartbeat, set_paused, under_retry_after
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings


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
    gate: GateSummary = GateSummary(GateState.OPEN)
    paused_at: float | None = None

    @property
    def known(self) -> bool:
        """Whether any replica has used this ledger. If none has, the bridge may be running on another one."""
        return self.last_seen_at is not None

    def hold_reasons(self, advice: Callable[[str], str] = str, *, on_page: bool = False) -> list[str]:
        """Every reason why the bridge is stopped or slowed, each with its fix, as `advice` words it.

        The page has a button to resume, and shows the target's answer by itself.
        """
        found, answer = [], self.gate.target_answer
        said = f"; the target's latest answer was {answer}" if answer and not on_page else ""
        if self.paused_at is not None:
            fix = "press Resume to go on" if on_page else advice("run `sbridge resume`")
            found.append(f"paused for {format_duration(self.now - self.paused_at)}: {fix}")
        if self.last_seen_at is not None and not self.live:
            ago = format_duration(self.now - self.last_seen_at)
            found.append(f"no live replica (the last was seen {ago} ago): start one with `sbridge run`")
        if self.gate.state is GateState.SHUT:
            since = f" since {self.gate.since:%Y-%m-%d %H:%M:%S} UTC" if self.gate.since else ""
            until = "the target or the latest messages fail; it reopens once a request is accepted"
            found.append(f"gate shut{since} on {self.gate.reason}: {until}{said}")
        if self.gate.state is GateState.FAILING and self.live:
            found.append(f"the latest POST got no verdict ({self.gate.reason}): check the target{said}")
        if wait := self.gate.retry_after_seconds:
            found.append(f"Retry-After: the target asked some messages to wait {format_duration(wait)} more")
        found += map(advice, filter(None, map(self._hold_reason_of, self.live)))
        return list(dict.fromkeys(found))

    def _hold_reason_of(self, replica: Heartbeat) -> str | None:
        if replica.bus_error:
            return f"a replica cannot receive: {replica.bus_error}"
        idle = self.now - (replica.tick_at or self.now)
        if idle > 2 * replica.tick_seconds + LIVE_SECONDS:
            return f"{replica.name} has had no tick for {format_duration(idle)}: check its beat"
        if replica.throttled_at_cap:
            cap = "a replica holds all the messages that it may, and most of them are throttled"
            return f"held cap reached ({cap}): raise the target's limit, or add replicas"
        if replica.at_ceiling:
            fix = "raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true"
            ceiling = f"{replica.max_messages} messages every {replica.tick_seconds:g} s"
            return f"ceiling reached ({ceiling}): {fix}"
        return None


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
    async with existing_ledger(settings) as ledger:
        record = (
            audited(settings, who, "pause" if paused else "resume") if paused or ledger else nullcontext()
        )
    async with record, existing_ledger(settings) as ledger:
        if ledger:
            await set_paused(ledger, paused)
        state = await read_bridge_state(ledger)
    warning = None if state.known else unused_ledger_warning(settings)
    return PauseChange(settings.scope, paused, len(state.live), warning)


def _read(connection: Connection, scope: str, now: float) -> BridgeState:
    rows = connection.execute(
        select(replicas).where(replicas.c.scope == scope).order_by(replicas.c.name)
    ).all()
    saved = connection.execute(select(gates).where(gates.c.scope == scope)).first()
    live = tuple(_heartbeat(row) for row in rows if not row.stopped and row.seen_at > now - LIVE_SECONDS)
    gate = GateSummary(GateState.OPEN)
    if saved:
        latest = select(func.max(correlations.c.lease_until)).where(under_retry_after(scope, now))
        until = connection.scalar(latest) if saved.state == GateState.SHUT else None
        wait = round(max(0, (until or saved.retry_at) - now), 1)
        gate = GateSummary(GateState(saved.state), saved.reason or None, utc_datetime(saved.since), wait)
    # Each replica reopens after its own probe, so its gate can be shut while the shared one is open.
    shut_reason = next((replica.shut_reason for replica in live if replica.shut_reason), None)
    if shut_reason and gate.state is not GateState.SHUT:
        gate = GateSummary(GateState.SHUT, shut_reason)
    if gate.state is not GateState.OPEN:
        # With no live replica, as between single ticks, the one that ran last has the latest answer.
        witnesses = live or map(_heartbeat, sorted(rows, key=lambda row: row.seen_at)[-1:])
        gate = replace(
            gate, target_answer=next(filter(None, (each.target_answer for each in witnesses)), None)
        )
    return BridgeState(
        now=now,
        last_seen_at=max((row.seen_at for row in rows), default=None),
        last_tick_at=max((row.tick_at for row in rows if row.tick_at), default=None),
        live=live,
        gate=gate,
        paused_at=saved.paused_at if saved else None,
    )


def _heartbeat(row: Row[Any]) -> Heartbeat:
    return Heartbeat(**{field.name: getattr(row, field.name) for field in fields(Heartbeat)})
