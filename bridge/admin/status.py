"""Gathers what `sbridge status` shows from the bus and the ledger. If one fails, the other is still read."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, case, distinct, exists, func, select

from bridge.admin.bridge_state import GateSummary, read_bridge_state
from bridge.admin.diagnosis import Cause, cause_of, diagnose, with_backlog
from bridge.admin.event_reports import EventsSummary, with_counts
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.client import Bus
from bridge.drain.bus.message_counts import MessageCounter
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.troubles import Code, Trouble
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.minutes import read_last_hour
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.shared_state import Heartbeat
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError
from bridge.time_formats import utc_datetime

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
    minutes: list[dict[str, int | None]] = field(default_factory=list)  # of the last hour
    causes: list[Cause] = field(default_factory=list)
    not_draining: list[str] = field(default_factory=list)  # the same, as sentences
    unknown: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


async def read_status(settings: BridgeSettings) -> BridgeStatus:
    status = BridgeStatus(settings.scope)
    await add_bus_status(status, settings, MessageCounter())
    await add_ledger_status(status, settings)
    status.causes = with_backlog(status.causes, status.backlog, status.backlog_exact)
    status.not_draining = [cause.in_full(time.time()) for cause in status.causes]
    return status


async def add_ledger_status(status: BridgeStatus, settings: BridgeSettings) -> BridgeStatus:
    try:
        async with existing_ledger(settings) as ledger:
            await _read_ledger(status, ledger, settings)
    except BridgeError as error:
        status.unknown["bridge"] = str(error)
        status.errors.append(f"BRIDGE_DATABASE_URL: {error}")
        if isinstance(error, DatabaseUnavailable):
            status.causes = [cause_of(Trouble(Code.LEDGER_DOWN, str(error)), settings)]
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


async def _read_ledger(status: BridgeStatus, ledger: Ledger | None, settings: BridgeSettings) -> None:
    state = await read_bridge_state(ledger)
    status.causes = diagnose(state, settings)
    if state.known or state.paused_at is not None:
        status.paused = state.paused_at is not None
    if not (ledger and state.known):
        status.unknown["bridge"] = unused_ledger_warning(settings)
        return
    status.gate, status.replicas = state.gate, state.live
    status.last_tick_at = utc_datetime(state.last_tick_at) if state.last_tick_at else None
    since = state.now - RECENT_SECONDS
    status.recent_outcomes = await ledger.read(lambda connection: _outcomes(connection, ledger.scope, since))
    latest = await ledger.read(
        lambda connection: _outcomes(connection, ledger.scope, state.now - RATE_SECONDS)
    )
    status.rate_per_second = round((sum(latest.values()) - latest.get(Outcome.FAILED, 0)) / RATE_SECONDS, 2)
    if events := state.events:
        status.events = await ledger.read(lambda c: with_counts(c, ledger.scope, events, since))
    hour = await ledger.read(lambda connection: read_last_hour(connection, ledger.scope, state.now))
    status.minutes = [each._asdict() for each in hour]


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
