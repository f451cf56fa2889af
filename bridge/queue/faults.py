"""Unexpected errors, which are bugs and not outages. Each is logged, and `/v1/ready` names it for a while."""

import asyncio
import math
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import structlog

TIMER_FAILED = "timer_failed"
_NAMED_SECONDS = 300
_RESTART_AFTER = 1

log = structlog.get_logger()


class Faults:
    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._last_at: dict[str, float] = {}

    def record(self, event: str, error: Exception, **details: Any) -> None:
        """Leaves out the error's own text, because a database's error may quote a job's arguments."""
        self._last_at[event] = self._monotonic()
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error(event, error=type(error).__name__, where=where, **details)

    def seconds_since(self, event: str) -> float:
        return self._monotonic() - self._last_at.get(event, -math.inf)

    def recent(self) -> list[str]:
        return sorted(event for event in self._last_at if self.seconds_since(event) < _NAMED_SECONDS)

    async def keep_running(self, event: str, loop: Callable[[], Awaitable[None]]) -> None:
        """Starts a background loop again whenever it dies."""
        while True:
            try:
                await loop()
            except Exception as error:
                self.record(event, error)
            await asyncio.sleep(_RESTART_AFTER)
