"""Gathers what `sbridge status` shows from the bus and the ledger. If one fails, the other is still read."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, case, distinct, exists, func, select

from bridge.admin.bridge_state import GateSummary, read_bridge_state
from bridge.admin.event_reports import EventsSummary, read_events_summary
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.time_formats import utc_datetime
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message_counts import MessageCounter
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

RECENT_SECONDS = 900
RATE_SECONDS = 60


@dataclass
class BridgeStatus:
    """An unknown value is None, with its cause in `unknown` under `backlog`, `dead_letters` or `bridge`."""

    entity: str
    backlog: int | None = None
    backlog_exact: bool = False
    oldest_age_seconds: float | None = None
    dead_letters: int | None = None
    dead_letters_exact: bool = False
    paused: bool | None = None
    gate: GateSummary | None = None
    replicas: tuple[Heartbeat, ...] | None = None  # the live ones
    last_tick_at: datetime | None = None
    recent_outcomes: dict[str, int] | None = None  # in the last RECENT_SECONDS
    rate_per_second: float | None = None  # messages that got a final verdict, over the last RATE_SECONDS
    events: EventsSummary | None = None  # also None if there have been no events
    not_draining: list[str] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


async def read_status(settings: BridgeSettings) -> BridgeStatus:
    status = BridgeStatus(settings.scope)
    await add_bus_status(status, settings, MessageCounter())
    return await add_ledger_status(status, settings)


async def add_ledger_status(
    status: BridgeStatus, settings: BridgeSettings, *, on_page: bool = False
) -> BridgeStatus:
    try:
        async with existing_ledger(settings) as ledger:
            await _read_ledger(status, ledger, settings, on_page)
    except BridgeError as error:
        status.unknown["bridge"] = str(error)
        status.errors.append(f"BRIDGE_DATABASE_URL: {error}")
    return status


async def add_bus_status(
    status: BridgeStatus, settings: BridgeSettings, counter: MessageCounter
) -> BridgeStatus:
    async with Bus(settings) as bus:
        backlog, dead = await counter.count(bus)
    status.backlog, status.backlog_exact = backlog.messages, backlog.exact
    status.dead_letters, status.dead_letters_exact = dead.messages, dead.exact
    if backlog.oldest_at:
        status.oldest_age_seconds = round(max(0, time.time() - backlog.oldest_at.timestamp()), 1)
    counts = {"backlog": backlog, "dead_letters": dead}
    status.unknown |= {name: settings.advice(count.note) for name, count in counts.items() if count.note}
    status.errors += [status.unknown[name] for name, count in counts.items() if count.failed][:1]
    return status


async def _read_ledger(
    status: BridgeStatus, ledger: Ledger | None, settings: BridgeSettings, on_page: bool
) -> None:
    state = await read_bridge_state(ledger)
    status.not_draining = state.hold_reasons(settings.advice, on_page=on_page)
    if state.known or state.paused_at is not None:
        status.paused = state.paused_at is not None
    if not (ledger and state.known):
        status.unknown["bridge"] = unused_ledger_warning(settings)
        status.not_draining.append("no live replica is known here: if none runs, start `sbridge run`")
        return
    status.gate, status.replicas = state.gate, state.live
    status.last_tick_at = utc_datetime(state.last_tick_at) if state.last_tick_at else None
    since = state.now - RECENT_SECONDS
    status.recent_outcomes = await ledger.read(lambda connection: _outcomes(connection, ledger.scope, since))
    latest = await ledger.read(
        lambda connection: _outcomes(connection, ledger.scope, state.now - RATE_SECONDS)
    )
    status.rate_per_second = round((sum(latest.values()) - latest.get(Outcome.FAILED, 0)) / RATE_SECONDS, 2)
    status.events = await ledger.read(lambda c: read_events_summary(c, ledger.scope, state.now, since))


def _outcomes(connection: Connection, scope: str, since: float) -> dict[str, int]:
    """Counts every failed POST, and each message once for any other outcome."""
    recent = (correlations.c.scope == scope) & (correlations.c.updated_at > since)
    accepted = select(func.count()).where(recent, correlations.c.state == CorrelationState.ACCEPTED)
    # A probe submits a message that it has only peeked, so the same message comes again to be settled.
    same_message = exists().where(
        correlations.c.id == history.c.id, correlations.c.job_order == history.c.job_order
    )
    redelivered = (history.c.outcome == Outcome.DUPLICATE) & same_message
    count = case(
        (history.c.outcome == Outcome.FAILED, func.count()), else_=func.count(distinct(history.c.job_order))
    )
    others = select(history.c.outcome, count).where(
        history.c.scope == scope, history.c.at > since, ~redelivered
    )
    counts = {Outcome.ACCEPTED.value: connection.execute(accepted).scalar_one()}
    return counts | {row[0]: row[1] for row in connection.execute(others.group_by(history.c.outcome))}
