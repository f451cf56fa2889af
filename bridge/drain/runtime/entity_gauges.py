"""A route's backlog and dead letters for metrics and the chart. They are counted in the background."""

import asyncio
import math
import time
from collections.abc import Iterator

import structlog
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message_counts import MessageCount, MessageCounter
from bridge.drain.bus.operations import BACKGROUND_PEEKS_PER_SECOND, Allowance, background

log = structlog.get_logger()

# Fewer than `status` peeks at, because every replica repeats it, and it shares the drain's throttling limit.
PEEKED_FOR_METRICS = 250
_EXACT = "1 if that count is exact, and 0 if it is a lower bound or unknown"


class EntityGauges:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._counter = bus, MessageCounter(PEEKED_FOR_METRICS)
        self.backlog, self.counted_at = MessageCount(), -math.inf
        self._wanted = asyncio.Event()
        self._latest: list[Metric] = []

    def collect(self) -> list[Metric]:
        """Returns the latest counts, and asks for new ones."""
        self.ask()
        return self._latest

    def ask(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        """It makes no call unless it is asked, and asking more often makes no more calls."""
        background.set(Allowance(BACKGROUND_PEEKS_PER_SECOND))
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            self.backlog, dead = await self._count()
            self.counted_at = asyncio.get_running_loop().time()
            self._latest = list(gauges_of(self.backlog, dead, time.time()))
            await asyncio.sleep(self._bus.timings.count_interval)

    async def _count(self) -> tuple[MessageCount, MessageCount]:
        try:
            counts = await self._counter.count(self._bus)
        except Exception:  # a metric is not worth stopping the drain for
            log.exception("count_failed")
            return MessageCount(failed=True), MessageCount(failed=True)
        if cause := next((count.note for count in counts if count.failed), None):
            log.warning("count_failed", cause=cause)
        return counts


def gauges_of(backlog: MessageCount, dead: MessageCount, now: float) -> Iterator[Metric]:
    """What is unknown is left out, since a 0 would say that all is well."""
    age = 0.0 if backlog.messages == 0 else None
    if backlog.oldest_at:
        age = max(0, now - backlog.oldest_at.timestamp())
    for name, meaning, value in (
        ("bridge_backlog_messages", "Messages that wait or are being handled", backlog.messages),
        ("bridge_backlog_exact", _EXACT, backlog.exact),
        ("bridge_backlog_age_seconds", "The age of the oldest of those messages", age),
        ("bridge_dead_letter_messages", "Messages in the dead-letter queue", dead.messages),
        ("bridge_dead_letter_exact", _EXACT, dead.exact),
        ("bridge_count_failed", "1 if the latest count failed", backlog.failed or dead.failed),
        ("bridge_count_timestamp_seconds", "When the latest count ended", now),
    ):
        if value is not None:
            yield GaugeMetricFamily(name, meaning, value)
