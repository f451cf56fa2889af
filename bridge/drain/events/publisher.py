"""Sends the outbox's events to the response topic or queue."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from functools import partial

import orjson
import structlog
from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.exceptions import MessageSizeExceededError

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.client import Bus, cancel_all, close_quietly, open_link
from bridge.drain.bus.throttling import repeat_if_throttled
from bridge.drain.events import outbox
from bridge.drain.events.event import Event
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.ledger.store import Ledger

log = structlog.get_logger()

_GATHER_SECONDS = 0.05
_BUSY_SECONDS = 0.25
_LONGEST_RETRY = 5
_FAILURES_PER_LOG = 60
_LONGEST_SESSION_ID = 128
_SENT_SINGLY = 20
_FILTERABLE = ("correlation_id", "status", "error_code")


def message_for(event: Event) -> ServiceBusMessage:
    body = event.as_json()
    fits = len(event.correlation.encode("utf-16-le")) <= 2 * _LONGEST_SESSION_ID
    return ServiceBusMessage(
        orjson.dumps(body),
        content_type="application/json",
        # Duplicate detection then drops a repeat after a crash, and lets the answer to a resend through.
        message_id=event.key,
        correlation_id=event.correlation,
        # An entity with sessions needs one, a partitioned one keeps order by it, and others ignore it.
        session_id=event.correlation if fits else event.id,
        subject=event.status,
        application_properties={name: value for name in _FILTERABLE if (value := body[name])},
    )


class Publisher:
    def __init__(self, ledger: Ledger, bus: Bus, entity: str, recorder: EventRecorder) -> None:
        self._ledger, self._bus, self._entity, self._recorder = ledger, bus, entity, recorder
        self._fence = secrets.token_hex(8)
        self._sender: ServiceBusSender | None = None
        self._batches = True
        self._failures = 0  # in a row
        self._oldest_at: float | None = None
        self._published_until = 0.0
        self._wanted_until = 0.0

    def lag_seconds(self) -> float:
        return max(0, self._ledger.now() - self._oldest_at) if self._oldest_at else 0

    async def run(self) -> None:
        try:
            while True:
                writes = self._recorder.writes
                try:
                    await self._publish_some()
                except DatabaseUnavailable:
                    self._failures += 1
                self._recorder.notifier.fire()
                await self._rest(writes)
        finally:
            await self._close()

    async def flush(self) -> None:
        """Returns once what is in the outbox now has been published, or cannot be."""
        self._wanted_until = self._ledger.now()
        self._recorder.notifier.fire()
        await self._recorder.notifier.until(lambda: self._flushed or self._failures > 1)

    @property
    def _flushed(self) -> bool:
        return self._published_until >= self._wanted_until

    async def _rest(self, writes: int) -> None:
        if self._failures:
            await asyncio.sleep(min(self._failures - 1, _LONGEST_RETRY))
        elif self._oldest_at is None:
            recorder, interval = self._recorder, self._bus.timings.events_interval
            await recorder.notifier.until(lambda: recorder.writes != writes or not self._flushed, interval)
            await asyncio.sleep(_GATHER_SECONDS)

    async def _publish_some(self) -> None:
        began = self._ledger.now()
        turn = await outbox.take_turn(self._ledger, self._fence)
        self._oldest_at, self._published_until = turn.oldest_at, turn.oldest_at or began
        if not turn.events:
            self._failures = 0
            await asyncio.sleep(_BUSY_SECONDS if turn.oldest_at else 0)
            return
        sent: list[Event] = []
        error = None
        try:
            async with asyncio.timeout(self._bus.timings.publish_timeout):
                await self._send_in_turn(turn, sent)
        except Exception as cause:
            error = self._record_failure(cause)
            await self._close()
        else:
            if self._failures > 1:
                log.info("events_flowing", entity=self._entity)
            self._failures = 0
        await outbox.end_turn(self._ledger, self._fence, sent, error)

    async def _send_in_turn(self, turn: outbox.PublishTurn, sent: list[Event]) -> None:
        """Renews the turn while the send lasts, or another replica's later events would overtake it."""
        sending, until = asyncio.create_task(self._send(turn.events, sent)), turn.until
        try:
            while not sending.done():
                async with asyncio.timeout(until - self._ledger.now()):
                    await asyncio.wait([sending], timeout=self._ledger.timings.publish_lease / 4)
                    if not sending.done():
                        with contextlib.suppress(DatabaseUnavailable):
                            until = await outbox.renew_turn(self._ledger, self._fence) or 0
            sending.result()
        finally:
            await cancel_all([sending])

    async def _send(self, events: Sequence[Event], sent: list[Event]) -> None:
        """Sends as many as fit in one batch, or a few singly if the entity refuses batches."""
        if self._sender is None:
            self._sender = self._bus.sender(self._entity)
            await open_link(self._sender)
        if not self._batches:
            for event in events[:_SENT_SINGLY]:
                await repeat_if_throttled(partial(self._sender.send_messages, message_for(event)))
                sent.append(event)
            return
        batch = await self._sender.create_message_batch()
        with contextlib.suppress(MessageSizeExceededError):
            for event in events:
                batch.add_message(message_for(event))
                await asyncio.sleep(0)  # encoding takes long enough to hold up the drain
        await repeat_if_throttled(partial(self._sender.send_messages, batch))
        sent += events[: len(batch)]

    def _record_failure(self, cause: Exception) -> str:
        if "Batching brokered messages" in str(cause):  # a partitioned entity refuses a mix of session ids
            self._batches = False
        error = str(self._bus.explain(cause, "Send", self._entity))
        # A first failure is usually a link that the broker closed for being idle.
        if self._failures % _FAILURES_PER_LOG == 1:
            log.error("events_delayed", error=error)
        self._failures += 1
        return error

    async def _close(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            await close_quietly(sender)
