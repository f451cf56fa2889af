"""Publishes the outbox in turns. One replica at a time has the turn, for as long as its send lasts."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence

import structlog

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.client import Bus, cancel_all
from bridge.drain.bus.sender import Sender
from bridge.drain.domain.limits import Window
from bridge.drain.events import outbox
from bridge.drain.events.event import Event
from bridge.drain.events.event_message import message_for
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.events.timings import EventTimings

log = structlog.get_logger()

_GATHER_SECONDS = 0.05  # for more events to share a send, or for another replica to end its turn
_LONGEST_RETRY = 5
_FAILURES_PER_LOG = 60


class Publisher:
    def __init__(
        self, bus: Bus, entity: str, recorder: EventRecorder, window: Window, timings: EventTimings
    ) -> None:
        self._window = window
        self._bus, self._entity, self._recorder, self._timings = bus, entity, recorder, timings
        self._ledger, self._sender = recorder.ledger, Sender(bus, entity, message_for)
        self._lease = outbox.Lease(secrets.token_hex(8), timings.lease)
        self._failures = 0  # in a row
        self._oldest_at: float | None = None

    def lag_seconds(self) -> float:
        return max(0, self._ledger.now() - self._oldest_at) if self._oldest_at else 0

    async def run(self) -> None:
        try:
            while True:
                writes = self._recorder.writes
                try:
                    self._oldest_at, events, failing = await outbox.take_turn(self._ledger, self._lease)
                    # A slower drain would not end an outage of the entity.
                    self._window.events_are_late = not failing and self.lag_seconds() > self._timings.late
                    await (self._publish(events) if events else self._rest(writes))
                except DatabaseUnavailable:
                    self._failures += 1
                if self._failures:
                    await asyncio.sleep(min(self._failures - 1, _LONGEST_RETRY))
        finally:
            await self._sender.close()

    async def flush(self) -> None:
        """Returns once what is in the outbox now has been published, or cannot be."""
        with contextlib.suppress(DatabaseUnavailable):
            last = await outbox.last_number(self._ledger)
            while self._failures < 2 and await outbox.has_waiting(self._ledger, last):  # noqa: ASYNC110
                await asyncio.sleep(_GATHER_SECONDS)

    async def _rest(self, writes: int) -> None:
        self._failures, recorder = 0, self._recorder
        if self._oldest_at is None:
            await recorder.notifier.until(lambda: recorder.writes != writes, self._timings.interval)
        await asyncio.sleep(_GATHER_SECONDS)

    async def _publish(self, events: Sequence[Event]) -> None:
        sent: list[Event] = []
        error = None
        try:
            async with asyncio.timeout(self._timings.send_timeout):
                await self._send_while_leased(events, sent)
        except Exception as cause:
            error = self._record_failure(cause)
            await self._sender.close()  # first, so that nothing more of this send follows its repeat
        else:
            if self._failures > 1:
                log.info("events_flowing", entity=self._entity)
            self._failures = 0
        await outbox.end_turn(self._ledger, self._lease, sent, error)

    async def _send_while_leased(self, events: Sequence[Event], sent: list[Event]) -> None:
        """Renews the lease while the send lasts, or another replica's later events would overtake it."""
        sending, loop = asyncio.create_task(self._sender.send(events, sent)), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._lease.seconds) as lapse:
                while not (await asyncio.wait([sending], timeout=self._lease.seconds / 4))[0]:
                    until = loop.time() + self._lease.seconds
                    with contextlib.suppress(DatabaseUnavailable):
                        lapse.reschedule(until if await outbox.renew_turn(self._ledger, self._lease) else 0)
            sending.result()
        finally:
            await cancel_all([sending])

    def _record_failure(self, cause: Exception) -> str:
        error = str(self._bus.explain(cause, "Send", self._entity))
        # A first failure is usually a link that the broker closed for being idle.
        if self._failures % _FAILURES_PER_LOG == 1:
            log.error("events_delayed", error=error)
        self._failures += 1
        return error
