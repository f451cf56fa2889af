"""Whether a restart could help a replica: its ticks have stopped, or it has met a bug of ours."""

import asyncio
import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import structlog

from bridge.drain.bus.bugs import describe_bug, is_bug

log = structlog.get_logger()


class Health:
    """An outage of the target, the bus or the ledger leaves a replica healthy."""

    def __init__(self, tick_seconds: float, clock: Callable[[], float]) -> None:
        self.bug: str | None = None  # the latest one
        self._tick_seconds, self._clock = tick_seconds, clock
        self._ticked_at = clock()  # the start, and then the latest tick
        self._logged: set[str] = set()

    @property
    def problem(self) -> str | None:
        ticking = self._clock() - self._ticked_at < 2 * self._tick_seconds + 5
        return self.bug or (None if ticking else "ticks have stopped")

    def record_tick(self, seconds_ago: float = 0) -> None:
        self._ticked_at = max(self._ticked_at, self._clock() - seconds_ago)

    @contextlib.contextmanager
    def catching_bugs(self) -> Iterator[None]:
        """Catches the errors that reach no caller, such as those of callbacks and of unawaited tasks."""
        loop = asyncio.get_running_loop()
        usual = loop.get_exception_handler()
        loop.set_exception_handler(self._on_loop_error)
        try:
            yield
        finally:
            loop.set_exception_handler(usual)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not (error and (context.get("is_bug") or is_bug(error))):
            loop.default_exception_handler(context)
            return
        self.bug = describe_bug(error)
        place = traceback.format_tb(error.__traceback__)[-1]
        if place not in self._logged:  # every message may meet the same bug
            self._logged.add(place)
            log.error("bug", exc_info=error)
