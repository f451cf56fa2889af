"""The answer to "why is nothing moving?", from the bus and the ledger. Either may fail alone."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, func, select

from bridge.admin.census import take_census
from bridge.admin.deployment import GateStanding, existing_ledger, not_shared, read_deployment
from bridge.admin.times import moment
from bridge.drain.bus.client import Bus
from bridge.drain.events.reports import EventsStanding, read_standing
from bridge.drain.ledger.board import Heartbeat
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.standing import State
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.drain.verdict import Outcome
from bridge.errors import BridgeError

RECENT_SECONDS = 900


@dataclass
class Status:
    """What is not known is None, and `unknown` says why: under `backlog`, `dead_letters` or `bridge`."""

    entity: str
    backlog: int | None = None
    backlog_exact: bool = False
    oldest_age_seconds: float | None = None
    dead_letters: int | None = None
    dead_letters_exact: bool = False
    paused: bool | None = None
    gate: GateStanding | None = None
    replicas: tuple[Heartbeat, ...] | None = None  # the live ones
    last_tick_at: datetime | None = None
    recent_outcomes: dict[str, int] | None = None
    events: EventsStanding | None = None  # None too if there have been none
    not_draining: list[str] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


async def read_status(settings: BridgeSettings) -> Status:
    status = Status(settings.scope)
    async with Bus(settings) as bus:
        await _ask_bus(status, bus)
    try:
        async with existing_ledger(settings) as ledger:
            await _ask_ledger(status, ledger, settings)
    except BridgeError as error:
        status.unknown["bridge"] = str(error)
        status.errors.append(f"BRIDGE_DATABASE_URL: {error}")
    return status


async def _ask_bus(status: Status, bus: Bus) -> None:
    backlog, dead = await take_census(bus)
    status.backlog, status.backlog_exact = backlog.messages, backlog.exact
    status.dead_letters, status.dead_letters_exact = dead.messages, dead.exact
    if backlog.oldest_at:
        status.oldest_age_seconds = round(max(0, time.time() - backlog.oldest_at.timestamp()), 1)
    counts = {"backlog": backlog, "dead_letters": dead}
    status.unknown |= {name: count.note for name, count in counts.items() if count.note}
    status.errors += [count.note for count in counts.values() if count.failed and count.note][:1]


async def _ask_ledger(status: Status, ledger: Ledger | None, settings: BridgeSettings) -> None:
    deployment = await read_deployment(ledger)
    status.not_draining = deployment.hindrances()
    if deployment.known or deployment.paused_at is not None:
        status.paused = deployment.paused_at is not None
    if not (ledger and deployment.known):
        status.unknown["bridge"] = not_shared(settings)
        status.not_draining.append("no live replica is known here: if none runs, start `sbridge run`")
        return
    status.gate, status.replicas = deployment.gate, deployment.live
    status.last_tick_at = moment(deployment.last_tick_at) if deployment.last_tick_at else None
    since = deployment.now - RECENT_SECONDS
    status.recent_outcomes = await ledger.read(lambda connection: _outcomes(connection, ledger.scope, since))
    status.events = await ledger.read(lambda c: read_standing(c, ledger.scope, deployment.now, since))


def _outcomes(connection: Connection, scope: str, since: float) -> dict[str, int]:
    accepted = select(func.count()).where(
        correlations.c.scope == scope,
        correlations.c.updated_at > since,
        correlations.c.state == State.ACCEPTED,
    )
    others = select(history.c.outcome, func.count()).where(history.c.scope == scope, history.c.at > since)
    counts = {Outcome.ACCEPTED.value: connection.execute(accepted).scalar_one()}
    return counts | {row[0]: row[1] for row in connection.execute(others.group_by(history.c.outcome))}
