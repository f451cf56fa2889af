"""Finds out when an outage is over. A probe submits a peeked message, so it costs no delivery."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.message import deliverable, number_of, unpacked_size_of
from bridge.drain.bus.peek_pages import Peek, peek_pages
from bridge.drain.bus.receiver import ManagedReceiver
from bridge.drain.domain.correlation import needs_a_post
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import RetrySlots
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.claims import read_rows
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.submitter import Submitter

_STRETCH_MESSAGES = 250
_STRETCH_BYTES = 32 * 1024 * 1024
_LARGEST_PAGE = 32
_PLACES = (0, 1, 0.5)  # bad messages come in runs, so probes take the newest, oldest and middle in turn


class Prober:
    def __init__(
        self, submitter: Submitter, ledger: Ledger, intake: Intake, slots: RetrySlots, notifier: Notifier
    ) -> None:
        self._submitter, self._ledger, self._intake, self._notifier = submitter, ledger, intake, notifier
        self._slots, self._places = slots, itertools.cycle(_PLACES)
        self._frontier = 1  # where the search for messages that were never tried goes on
        self._cursor = 1  # where the round of all messages goes on
        self._found = False  # whether anything needed a POST since the cursor was last at the head
        self.has_searched = False  # an entity without sessions has been searched for a probe

    async def during_outages(
        self, probe: Callable[[], Awaitable[None]], begin: Callable[[], object] = lambda: None
    ) -> None:
        """Calls `probe` at growing intervals whenever the gate is shut, until it is cancelled."""
        intake, timings = self._intake, self._intake.timings
        async with asyncio.TaskGroup() as group:
            while True:
                await self._notifier.until(lambda: intake.probing)
                begin()
                wait = interval = timings.first_probe_wait
                while not await self._notifier.until(lambda: not intake.probing, wait):
                    next_at = intake.clock() + interval
                    # Probes that hang are retries too, and must leave slots for new messages.
                    if not self._submitter.full and (self._slots.has_room() or not intake.receiving):
                        task = group.create_task(self._in_a_retry_slot(probe))
                        # A POST that hangs is left running, so that it cannot hide the end of the outage.
                        await asyncio.wait([task], timeout=timings.longest_probe_wait)
                    # Even a slow probe is followed by a pause, in which `sbridge drain` can end cleanly.
                    wait = max(next_at - intake.clock(), timings.first_probe_wait)
                    interval = min(2 * interval, timings.longest_probe_wait)

    def nothing_to_probe(self) -> None:
        if self._intake.probing:
            self._intake.gate.reopen()

    async def probe_entity(self, receiver: ManagedReceiver) -> None:
        """Probes an entity without sessions during every outage, until it is cancelled."""

        def begin() -> None:
            self._frontier, self._cursor = receiver.last_received + 1, 1
            self._places = itertools.cycle(_PLACES)

        await self.during_outages(lambda: self._probe(receiver.peek), begin)

    async def _in_a_retry_slot(self, probe: Callable[[], Awaitable[None]]) -> None:
        self._slots.start(key := object())
        try:
            await probe()
        finally:
            self._slots.end(key)

    async def _probe(self, peek: Peek) -> None:
        try:
            if not await self._probe_untried(peek):
                await self._probe_least_tried(peek)
            self.has_searched = True
        except DatabaseUnavailable as error:
            self._intake.lose_ledger(str(error))
        except ConnectionError:
            pass  # the receiver reconnects, and the next probe peeks again

    async def _probe_untried(self, peek: Peek) -> bool:
        """Looks beyond the messages that have failed, however many they are."""
        more = True
        while more and self._intake.probing:
            stretch, more = await _peek_stretch(peek, self._frontier)
            untried = await self._ranked(stretch, only_untried=True)
            if stretch and (more or not untried):
                self._frontier = number_of(stretch[-1]) + 1
            if await self._submit_one_of(untried):
                return True
        return False

    async def _probe_least_tried(self, peek: Peek) -> None:
        """Each stretch follows the last, so that no number of bad messages hides the ones behind them."""
        more = found = True
        while more and self._intake.probing:
            if self._cursor == 1:
                self._found = False
            stretch, more = await _peek_stretch(peek, self._cursor)
            ranked = await self._ranked(stretch)
            self._cursor = number_of(stretch[-1]) + 1 if more else 1
            found = self._found  # now, since a later probe may begin the next round while this one waits
            if await self._submit_one_of(ranked):
                return
            if found and not ranked:  # thousands may be waiting, and peeking at each one has a cost
                return
        if not found:
            self.nothing_to_probe()

    async def _submit_one_of(self, requests: list[Request]) -> bool:
        for request in requests:
            verdict = await self._submitter.submit(request, probe=True, peeked=True)
            if verdict.from_target or verdict.outcome in (Outcome.FAILED, Outcome.WITHHELD):
                return True
        return False

    async def _ranked(self, stretch: list[Message], *, only_untried: bool = False) -> list[Request]:
        """Puts the least-tried requests first, because they are the least likely to be bad messages."""
        requests = [await self._submitter.read(message) for message in filter(deliverable, reversed(stretch))]
        ids = [request.id for request in requests]
        rows = await self._ledger.read(lambda connection: read_rows(connection, ids, lock=False))
        now = self._ledger.now()
        useful = [each for each in requests if needs_a_post(rows.get(each.id), each, now)]
        self._found |= bool(useful)
        tries = {each.id: rows[each.id].tries if each.id in rows else 0 for each in requests}
        allowed = [each for each in useful if each.id not in rows or not rows[each.id].defers(each, now)]
        ranked = sorted((r for r in allowed if not (only_untried and tries[r.id])), key=lambda r: tries[r.id])
        if equals := sum(tries[each.id] == tries[ranked[0].id] for each in ranked):
            ranked.insert(0, ranked.pop(round(next(self._places) * (equals - 1))))
        return ranked


async def _peek_stretch(peek: Peek, start: int) -> tuple[list[Message], bool]:
    """Returns the messages, and whether more may follow them."""
    stretch: list[Message] = []
    async for page in peek_pages(peek, start, first=1, largest=_LARGEST_PAGE):
        stretch += page
        if len(stretch) >= _STRETCH_MESSAGES or sum(map(unpacked_size_of, stretch)) >= _STRETCH_BYTES:
            return stretch, True
    return stretch, False
