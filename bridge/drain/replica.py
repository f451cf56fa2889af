"""One running bridge: the drain loop, and the duties that run beside it."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator
from typing import Self

import structlog

from bridge.drain.cancelling import cancel_all
from bridge.drain.events.duties import EventDuties
from bridge.drain.ledger.board import Heartbeat
from bridge.drain.ledger.retention import keep_pruning
from bridge.drain.liaison import Liaison
from bridge.drain.loop import DrainLoop
from bridge.drain.parts import Parts
from bridge.drain.sessions import SessionLoop
from bridge.errors import BridgeError

log = structlog.get_logger()

# Containers are killed 30 s after SIGTERM, and we promise 25.
_GRACE_SECONDS = 17
_SETTLE_SECONDS = 3
_SIGN_OFF_SECONDS = 1
_CEILING_LOG_SECONDS = 300


class Replica:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.loop = SessionLoop(parts) if parts.settings.sessions else DrainLoop(parts)
        self._name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._liaison = Liaison(parts, self._heartbeat)
        self._events = EventDuties(parts, parts.recorder) if parts.recorder else None
        self._quiet_since = time.monotonic()  # the start, and then the latest tick
        self._tick_at: float | None = None  # the latest tick, by the ledger's clock
        self._ceiling_logged_at = -math.inf

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Leaving the block stops receiving, and finishes or hands back what is in flight."""
        parts = self.parts
        try:
            async with asyncio.TaskGroup() as group:
                duties = [
                    group.create_task(duty)
                    for duty in (
                        self.loop.run(),
                        self._liaison.run(),
                        parts.submitter.keep_claims(),
                        keep_pruning(parts.ledger, parts.settings.retention_days),
                    )
                ]
                if self._events:
                    duties.append(group.create_task(self._events.run()))
                yield self
                await self._finish()
                await cancel_all(duties)
        except* BridgeError as errors:
            raise _first(errors) from None

    def tick(self, seconds: float = 0) -> None:
        """Grants a budget. With catch-up, it is refilled for the `seconds` until the next tick is due."""
        settings = self.parts.settings
        self._quiet_since, self._tick_at = time.monotonic(), self.parts.ledger.now()
        self.parts.budget.grant(settings.max_messages, refill_for=seconds if settings.catch_up else 0)

    @property
    def ticking(self) -> bool:
        """Liveness. Ticks go on during an outage, so a restart is asked for only when it could help."""
        return time.monotonic() - self._quiet_since < 2 * self.parts.settings.tick_seconds + 5

    async def _finish(self) -> None:
        self.parts.gate.stop()
        deadline = time.monotonic() + _GRACE_SECONDS + _SETTLE_SECONDS
        self.parts.submitter.cut_short(_GRACE_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.loop.finish(), _GRACE_SECONDS + _SETTLE_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._liaison.exchange(), _SIGN_OFF_SECONDS)
        if self._events:
            await self._events.finish(deadline - time.monotonic())

    def _heartbeat(self) -> Heartbeat:
        settings, gate, error = self.parts.settings, self.parts.gate, self.parts.bus.error
        spent = self._tick_at is not None and self.parts.budget.left <= 0
        at_ceiling = spent and self.loop.backlog and gate.open and not settings.catch_up
        if at_ceiling:
            self._log_ceiling()
        return Heartbeat(
            name=self._name,
            tick_at=self._tick_at,
            tick_seconds=settings.tick_seconds,
            max_messages=settings.max_messages,
            catch_up=settings.catch_up,
            at_ceiling=at_ceiling,
            shut_reason=gate.shut_reason,
            bus_error=str(error) if error else None,
            stopped=gate.stopping,
        )

    def _log_ceiling(self) -> None:
        if time.monotonic() > self._ceiling_logged_at + _CEILING_LOG_SECONDS:
            self._ceiling_logged_at = time.monotonic()
            log.warning(
                "ceiling_reached",
                messages=self.parts.settings.max_messages,
                every_seconds=self.parts.settings.tick_seconds,
                fix="raise SERVICEBUS_DRAIN_MAX_MESSAGES or set SERVICEBUS_DRAIN_CATCH_UP=true",
            )


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
