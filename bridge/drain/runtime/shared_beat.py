"""Follows a beat that several workers share. Each tick reaches one of them, and the ledger tells the rest."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import func, select

from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger.schema import replicas
from bridge.drain.ledger.shared_state import HEARTBEAT_SECONDS
from bridge.drain.runtime.health import Health
from bridge.drain.runtime.route_runner import RouteRunner


async def follow_shared_beat(runners: Sequence[RouteRunner], health: Health) -> None:
    ledger = runners[0].route.ledger  # a tick is for every route
    latest = select(func.max(replicas.c.tick_at)).where(replicas.c.scope == ledger.scope)
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        try:
            tick_at = await ledger.read(lambda connection: connection.scalar(latest))
        except DatabaseUnavailable:
            health.record_tick()  # the others may be getting ticks, and a restart would not help
            continue
        if tick_at:
            health.record_tick(seconds_ago=max(0, ledger.now() - tick_at))
            for runner in runners:
                runner.tick_at = max(runner.tick_at or 0, tick_at)
