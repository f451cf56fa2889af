"""What the ledger says of the running bridge, if it is the ledger that the bridge uses at all."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, select

from bridge.admin.times import moment, span
from bridge.db.engine import parse_url
from bridge.drain.gate import GateState
from bridge.drain.ledger.board import HEARTBEAT_SECONDS, Heartbeat, set_paused
from bridge.drain.ledger.schema import gates, replicas
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings

_LIVE_SECONDS = 5 * HEARTBEAT_SECONDS


@dataclass(frozen=True)
class GateStanding:
    state: GateState
    reason: str | None = None
    since: datetime | None = None
    retry_after_seconds: float = 0


@dataclass(frozen=True)
class Deployment:
    """As it stands, that of a ledger which does not exist."""

    now: float = 0
    last_seen_at: float | None = None  # of any replica
    last_tick_at: float | None = None
    live: tuple[Heartbeat, ...] = ()
    gate: GateStanding = GateStanding(GateState.OPEN)
    paused_at: float | None = None

    @property
    def known(self) -> bool:
        """A ledger that no replica has used says nothing: the bridge may well run on another."""
        return self.last_seen_at is not None

    def hindrances(self) -> list[str]:
        """Why the bridge is not draining, or no faster, each with its fix."""
        found = []
        if self.paused_at is not None:
            found.append(f"paused for {span(self.now - self.paused_at)}: `sbridge resume` lets it go on")
        if self.last_seen_at is not None and not self.live:
            ago = span(self.now - self.last_seen_at)
            found.append(f"no live replica (the last was seen {ago} ago): start one with `sbridge run`")
        if self.gate.state is GateState.SHUT:
            since = f" since {self.gate.since:%Y-%m-%d %H:%M:%S} UTC" if self.gate.since else ""
            found.append(f"gate shut{since} on {self.gate.reason}: it reopens once the target works")
        if self.gate.state is GateState.FAILING and self.live:
            found.append(f"the latest POST got no verdict ({self.gate.reason}): check the target")
        if self.gate.retry_after_seconds:
            found.append(f"Retry-After: the target asked for {span(self.gate.retry_after_seconds)} more")
        found += filter(None, map(self._hindrance_of, self.live))
        return list(dict.fromkeys(found))

    def _hindrance_of(self, replica: Heartbeat) -> str | None:
        if replica.bus_error:
            return f"a replica cannot receive: {replica.bus_error}"
        if replica.tick_at and self.now - replica.tick_at > 2 * replica.tick_seconds + _LIVE_SECONDS:
            return f"{replica.name} has had no tick for {span(self.now - replica.tick_at)}: check its beat"
        if replica.at_ceiling:
            return (
                f"ceiling reached ({replica.max_messages} messages every {replica.tick_seconds:g} s): "
                "raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true"
            )
        return None


def ledger_file(settings: BridgeSettings) -> Path | None:
    url = parse_url(settings.database_url)
    return Path(str(url.database)) if url.drivername == "sqlite" else None


def ledger_name(settings: BridgeSettings) -> str:
    """Without the login."""
    url = parse_url(settings.database_url)
    return str(ledger_file(settings) or f"PostgreSQL database {url.database}")


def not_shared(settings: BridgeSettings) -> str:
    return (
        f"no bridge on {settings.scope} has used this ledger ({ledger_name(settings)}); "
        "if one runs elsewhere, run this there or set BRIDGE_DATABASE_URL to its database"
    )


@asynccontextmanager
async def existing_ledger(settings: BridgeSettings) -> AsyncIterator[Ledger | None]:
    """None if there is none. It is never migrated, because the running replicas may be an older version."""
    file = ledger_file(settings)
    if file and not file.exists():  # opening would make it
        yield None
    else:
        with closing(Ledger(settings.database_url, settings.scope, migrates=False)) as ledger:
            yield ledger if await ledger.exists() else None


async def read_deployment(ledger: Ledger | None) -> Deployment:
    if ledger is None:
        return Deployment()
    return await ledger.read(lambda connection: _read(connection, ledger.scope, ledger.now()))


async def change_pause(settings: BridgeSettings, *, paused: bool) -> Deployment:
    """A pause is recorded even before the first start, so that it holds then."""
    async with AsyncExitStack() as stack:
        ledger = await stack.enter_async_context(existing_ledger(settings))
        if paused and not ledger:
            ledger = stack.enter_context(closing(Ledger(settings.database_url, settings.scope)))
        if ledger:
            await set_paused(ledger, paused)
        return await read_deployment(ledger)


def _read(connection: Connection, scope: str, now: float) -> Deployment:
    rows = connection.execute(select(replicas).where(replicas.c.scope == scope).order_by("name")).all()
    noted = connection.execute(select(gates).where(gates.c.scope == scope)).first()
    live = tuple(
        Heartbeat(**{field.name: getattr(row, field.name) for field in fields(Heartbeat)})
        for row in rows
        if not row.stopped and row.seen_at > now - _LIVE_SECONDS
    )
    gate = GateStanding(GateState.OPEN)
    if noted:
        wait = round(max(0, noted.retry_at - now), 1)
        gate = GateStanding(GateState(noted.state), noted.reason or None, moment(noted.since), wait)
    # Each replica reopens by its own probe, so one can be shut while the ledger's note is not.
    shut_reason = next((replica.shut_reason for replica in live if replica.shut_reason), None)
    if shut_reason and gate.state is not GateState.SHUT:
        gate = GateStanding(GateState.SHUT, shut_reason)
    return Deployment(
        now=now,
        last_seen_at=max((row.seen_at for row in rows), default=None),
        last_tick_at=max((row.tick_at for row in rows if row.tick_at), default=None),
        live=live,
        gate=gate,
        paused_at=noted.paused_at if noted else None,
    )
