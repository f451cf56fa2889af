"""Finds what the broker dead-lettered by itself. It only peeks, so those messages stay replayable.

A dead letter keeps its sequence number, so it can appear anywhere in the dead-letter queue. Each round reads
on past the highest number seen, and reads one page again of those that it may have passed: the numbers
that were still in the entity when the previous pass began.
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
from azure.servicebus.aio import ServiceBusReceiver
from sqlalchemy import Connection

from bridge.db.database import DatabaseUnavailable
from bridge.drain.body import size_of
from bridge.drain.bus.client import close_quietly
from bridge.drain.events.recorder import Recorder
from bridge.drain.ledger.standing import Standing, decide, read_rows
from bridge.drain.parts import Parts
from bridge.drain.request import Request, number_of, shown
from bridge.drain.verdict import Outcome, Verdict

log = structlog.get_logger()

_TOLD_WITH_THE_VERDICT = re.compile(r"Rejected\d+|MalformedMessage|CorrelationConflict")
_PAGE = 100
_PEEK_SECONDS = 30
_REST_SECONDS = 2
_REREAD_BYTES_PER_SECOND = 256 * 1024
_AFRESH_SECONDS = 3600  # in case the entity was made anew, or a peek left something out


@dataclass
class _Scan:
    began: float = field(default_factory=time.monotonic)
    highest: int = 0  # of the sequence numbers in the dead-letter queue
    cursor: int | None = None  # of the pass under way
    floor: int = 1  # where the next pass starts
    told: set[int] = field(default_factory=set)


def verdict_on(request: Request, row: Standing | None, now: float, reason: str, words: str) -> Verdict | None:
    """None if this very message was accepted, and only its completion was lost."""
    known = row and decide(row, request, now)
    outcome = known.outcome if known else Outcome.REJECTED
    if row and outcome is Outcome.DUPLICATE and row.job_order == request.order:
        return None
    return Verdict(outcome, reason, words, job_id=row.job_id if row else None)


class DeadLetterScanner:
    def __init__(self, parts: Parts, recorder: Recorder) -> None:
        self.caught_up = asyncio.Event()  # with what was dead-lettered before the start
        self._parts, self._recorder = parts, recorder
        self._scan = _Scan()
        self._failures = 0

    async def run(self) -> None:
        while True:
            # A receiver connects at its first peek, and locks nothing until it is asked to receive.
            dead, alive = self._parts.bus.receiver(dead_letters=True), self._parts.bus.receiver()
            try:
                while True:
                    with contextlib.suppress(DatabaseUnavailable):
                        await self._round(dead, alive)
                    self._failures = 0
                    self.caught_up.set()
                    await asyncio.sleep(_REST_SECONDS)
            except Exception as cause:
                self._failures += 1
                if self._failures == 2:  # once is a link that the broker closed for being idle
                    log.warning("dead_letters_unread", error=str(self._parts.bus.explain(cause)))
                    self._scan = _Scan()
            finally:
                await asyncio.gather(close_quietly(dead), close_quietly(alive))
            self.caught_up.set()
            await asyncio.sleep(_REST_SECONDS)

    async def _round(self, dead: ServiceBusReceiver, alive: ServiceBusReceiver) -> None:
        if time.monotonic() > self._scan.began + _AFRESH_SECONDS:
            self._scan = _Scan()
        scan = self._scan
        first = not scan.highest and await _peek(dead, 1, 1)
        if first:  # looking before and after the first reading spares a second one
            scan.floor = await self._lowest_alive(alive)
        while page := await _peek(dead, _PAGE, scan.highest + 1):
            await self._tell(page)
            scan.highest = number_of(page[-1])
        if first:
            scan.floor = min(scan.floor, await self._lowest_alive(alive))
        self.caught_up.set()
        await self._pass(dead, alive)

    async def _pass(self, dead: ServiceBusReceiver, alive: ServiceBusReceiver) -> None:
        scan = self._scan
        if scan.cursor is None:
            if scan.floor > scan.highest:
                scan.floor = scan.highest + 1
                return
            floor = min(await self._lowest_alive(alive), scan.highest + 1)
            scan.cursor, scan.floor = scan.floor, floor
        page = await _peek(dead, _PAGE, scan.cursor)
        await self._tell(page)
        scan.cursor = number_of(page[-1]) + 1 if page and number_of(page[-1]) < scan.highest else None
        await asyncio.sleep(sum(map(size_of, page)) / _REREAD_BYTES_PER_SECOND)

    async def _lowest_alive(self, alive: ServiceBusReceiver) -> int:
        if self._parts.settings.sessions:  # such an entity can be peeked only a session at a time
            return 1
        head = await _peek(alive, 1, 1)
        return number_of(head[0]) if head else sys.maxsize

    async def _tell(self, page: Sequence[Message]) -> None:
        parts, scan = self._parts, self._scan
        # Of anything older, the ledger has forgotten whether it was accepted and whether it was told.
        oldest_ms = 1000 * (parts.ledger.now() - parts.settings.retention_days * 86400)
        letters = [
            (request, message)
            for message in page
            if number_of(message) not in scan.told
            and not _TOLD_WITH_THE_VERDICT.fullmatch(_reason(message))
            and (request := await parts.submitter.read(message)).enqueued_ms > oldest_ms
        ]
        in_flight = await parts.ledger.write(lambda c: self._record(c, letters)) if letters else []
        scan.told.update({number_of(message) for message in page}.difference(in_flight))
        scan.floor = min([scan.floor, *in_flight])

    def _record(self, connection: Connection, letters: list[tuple[Request, Message]]) -> list[int]:
        """Gives the sequence numbers of those that must wait for the outcome of a POST."""
        rows, now = read_rows(connection, [request.id for request, _ in letters]), self._parts.ledger.now()
        judged = [
            (r, verdict)
            for r, m in letters
            if (
                verdict := verdict_on(
                    r, rows.get(r.id), now, _reason(m), m.dead_letter_error_description or ""
                )
            )
        ]
        self._recorder.verdicts(connection, [(r, v) for r, v in judged if v.outcome is not Outcome.IN_FLIGHT])
        return [
            request.sequence_number for request, verdict in judged if verdict.outcome is Outcome.IN_FLIGHT
        ]


async def _peek(receiver: ServiceBusReceiver, count: int, sequence_number: int) -> list[Message]:
    return await asyncio.wait_for(
        receiver.peek_messages(count, sequence_number=sequence_number), _PEEK_SECONDS
    )


def _reason(message: Message) -> str:
    return shown(message.dead_letter_reason or "DeadLettered")
