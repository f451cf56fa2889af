"""Records events for the messages that the broker dead-lettered. It only peeks, so they stay replayable.

A dead letter keeps its sequence number, so a new one can appear anywhere in the dead-letter queue. Each round
reads everything past the highest number seen. It then rereads one page of the earlier numbers, starting from
the lowest that was still in the entity when the previous rereading began. On an entity with partitions, that
is the beginning. A rereading begins only if a message has been handled since the last, or has left the head.
"""

import asyncio
import contextlib
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog
from azure.servicebus import ServiceBusReceivedMessage as Message
from azure.servicebus.exceptions import ServiceBusError
from sqlalchemy import Connection, select, text

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.client import Bus, Forwarded, close_quietly
from bridge.drain.bus.message import RequestReader, number_of, partition_in, size_of
from bridge.drain.bus.operations import BACKGROUND_PEEKS_PER_SECOND, Allowance, background
from bridge.drain.bus.peek_pages import Peek, lowest_first, peek_pages, peek_with
from bridge.drain.domain.correlation import CorrelationRow, known_verdict
from bridge.drain.domain.request import Request, shown
from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.events.recorder import EventRecorder
from bridge.drain.events.timings import EventTimings
from bridge.drain.ledger.claims import read_rows
from bridge.drain.ledger.schema import bookmarks

log = structlog.get_logger()

_OUR_REASONS = re.compile(r"Rejected\d+|MalformedMessage|NoMatchingRule|CorrelationConflict")
_PAGE = 100
_PEEK_SECONDS = 30
_REREAD_BYTES_PER_SECOND = 256 * 1024
_FORWARDED_SECONDS = 600  # between looks at a dead-letter queue that is forwarded
_AFRESH_SECONDS = 3600  # in case the entity was made anew, or a peek left something out
_SET_BOOKMARK = text(f"""
    INSERT INTO {bookmarks.name} (scope, sequence_number) VALUES (:scope, :number)
    ON CONFLICT (scope) DO UPDATE SET sequence_number = excluded.sequence_number""")


@dataclass
class _Scan:
    began: float = field(default_factory=time.monotonic)
    highest: int = 0  # of the sequence numbers in the dead-letter queue
    cursor: int | None = None  # where the rereading has got to, if one is under way
    floor: int = 1  # where the next rereading starts
    cause: tuple[int, int] | None = None  # of the latest rereading: the deliveries, and the entity's head
    reported: set[int] = field(default_factory=set)


def verdict_on(
    request: Request, row: CorrelationRow | None, now: float, reason: str, words: str
) -> Verdict | None:
    """None if this very message was accepted, and only its completion was lost."""
    known = row and known_verdict(row, request, now)
    outcome = known.outcome if known else Outcome.REJECTED
    if row and outcome is Outcome.DUPLICATE and row.job_order == request.order:
        return None
    return Verdict(outcome, reason, words, job_id=row.job_id if row else None)


class DeadLetterScanner:
    def __init__(
        self,
        bus: Bus,
        reader: RequestReader,
        recorder: EventRecorder,
        retention_days: float,
        timings: EventTimings,
    ) -> None:
        self.caught_up = asyncio.Event()  # set once the dead letters from before the start are read
        self._bus, self._reader, self._recorder, self._ledger = bus, reader, recorder, recorder.ledger
        self._retention_days, self._scan, self._failures = retention_days, _Scan(), 0
        self._timings, self._moved_at = timings, time.monotonic()

    async def run(self) -> None:
        background.set(Allowance(BACKGROUND_PEEKS_PER_SECOND))
        while True:
            # A receiver connects at its first peek, and locks nothing until it is asked to receive.
            dead, alive = self._bus.receiver(dead_letters=True), self._bus.receiver_to_peek()
            peeks = [lowest_first(peek_with(self._bus, each, _PEEK_SECONDS)) for each in (dead, alive)]
            rest = self._timings.interval
            try:
                while True:
                    before = self._progress()
                    with contextlib.suppress(DatabaseUnavailable):
                        await self._round(*peeks)
                    self._failures = 0
                    self.caught_up.set()
                    await self._rest(before)
            except Exception as cause:
                self._failures += 1
                error = self._bus.explain(cause, dead_letters=True)
                if isinstance(error, Forwarded):
                    rest = _FORWARDED_SECONDS
                    if self._failures == 1:
                        log.warning(
                            "dead_letters_forwarded", effect="the broker's own dead letters get no event"
                        )
                elif self._failures == 2:  # a single failure is usually an idle link that was closed
                    log.warning("dead_letters_unread", error=str(error))
                    self._scan = _Scan()
            finally:
                await asyncio.gather(close_quietly(dead), close_quietly(alive))
            self.caught_up.set()
            await asyncio.sleep(rest)

    def _progress(self) -> tuple[object, ...]:
        return self._bus.deliveries, self._scan.highest, self._scan.cursor, self._scan.cause

    async def _rest(self, before: tuple[object, ...]) -> None:
        """For as long as nothing has moved, up to `idle_scan`. A message that is handled ends it."""
        now, timings = time.monotonic(), self._timings
        if self._progress() != before:
            self._moved_at = now
        until, progress = now + min(now - self._moved_at, timings.idle_scan), self._progress()
        await asyncio.sleep(timings.interval)
        while time.monotonic() < until and self._progress() == progress:  # noqa: ASYNC110
            await asyncio.sleep(timings.interval)

    async def _round(self, dead: Peek, alive: Peek) -> None:
        if self._moved_at > self._scan.began + _AFRESH_SECONDS:
            self._scan = _Scan()
        scan = self._scan
        first = not scan.highest and await dead(1, 1)
        if first:  # checking the entity before and after the first reading avoids reading twice
            scan.floor = await self._lowest_alive(alive)
            if bookmark := await self._bookmark():  # or short runs would never reach a long queue's end
                await self._read_after(dead, bookmark)
        scan.highest = await self._read_after(dead, scan.highest)
        if first:
            scan.floor = min(scan.floor, await self._lowest_alive(alive))
        self.caught_up.set()
        await self._reread(dead, alive)

    async def _read_after(self, dead: Peek, after: int) -> int:
        """Reads to the end of the queue. Returns the highest sequence number."""
        highest = after
        async for page in peek_pages(dead, after + 1, first=_PAGE, largest=_PAGE):
            await self._report(page)
            await self._set_bookmark(highest := number_of(page[-1]))
        if highest > after:
            await self._set_bookmark(0)
        return highest

    async def _bookmark(self) -> int:
        query = select(bookmarks.c.sequence_number).where(bookmarks.c.scope == self._ledger.scope)
        return await self._ledger.read(lambda connection: connection.scalar(query)) or 0

    async def _set_bookmark(self, number: int) -> None:
        values = {"scope": self._ledger.scope, "number": number}
        await self._ledger.write(lambda connection: connection.execute(_SET_BOOKMARK, values).rowcount)

    async def _reread(self, dead: Peek, alive: Peek) -> None:
        scan = self._scan
        if scan.cursor is None:
            if scan.floor > scan.highest:
                scan.floor = scan.highest + 1
                return
            cause = self._bus.deliveries, await self._head(alive)
            if cause == scan.cause:
                return
            floor = 1 if partition_in(scan.highest) else min(cause[1], scan.highest + 1)
            scan.cursor, scan.floor, scan.cause = scan.floor, floor, cause
        page = await dead(_PAGE, scan.cursor)
        await self._report(page)
        scan.cursor = number_of(page[-1]) + 1 if page and number_of(page[-1]) < scan.highest else None
        await asyncio.sleep(sum(map(size_of, page)) / _REREAD_BYTES_PER_SECOND)

    async def _lowest_alive(self, alive: Peek) -> int:
        """With partitions, a new message can get a lower number than all that wait."""
        return 1 if partition_in(self._scan.highest) else await self._head(alive)

    async def _head(self, alive: Peek) -> int:
        try:
            head = await alive(1, 1)
        except ServiceBusError:
            if not self._bus.settings.sessions:  # only then may Azure refuse it
                raise
            return 1
        return number_of(head[0]) if head else sys.maxsize

    async def _report(self, page: Sequence[Message]) -> None:
        scan = self._scan
        # For an older message, the ledger no longer knows whether it was accepted or had an event.
        oldest_ms = 1000 * (self._ledger.now() - self._retention_days * 86400)
        found = [
            (request, message)
            for message in page
            if number_of(message) not in scan.reported
            and not _OUR_REASONS.fullmatch(_reason(message))
            and (request := await self._reader.read(message)).enqueued_ms > oldest_ms
        ]
        in_flight = await self._ledger.write(lambda c: self._record(c, found)) if found else []
        scan.reported.update({number_of(message) for message in page}.difference(in_flight))
        if in_flight:
            scan.floor, scan.cause = min(scan.floor, *in_flight), None

    def _record(self, connection: Connection, found: list[tuple[Request, Message]]) -> list[int]:
        """Records events. Returns the sequence numbers of those that must wait for a POST to end."""
        rows, now = read_rows(connection, [request.id for request, _ in found]), self._ledger.now()
        judged, in_flight = [], []
        for request, message in found:
            words = message.dead_letter_error_description or ""
            verdict = verdict_on(request, rows.get(request.id), now, _reason(message), words)
            if verdict and verdict.outcome is Outcome.IN_FLIGHT:
                in_flight.append(request.sequence_number)
            elif verdict:
                judged.append((request, verdict))
        self._recorder.verdicts(connection, judged)
        return in_flight


def _reason(message: Message) -> str:
    return shown(message.dead_letter_reason or "DeadLettered")
