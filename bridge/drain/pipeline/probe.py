"""Finds out when an outage is over. A probe submits a peeked message, so it costs no delivery."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.message import deliverable, number_of, unpacked_size_of
from bridge.drain.bus.peek import Peek, peek_pages
from bridge.drain.domain.correlation import needs_a_post
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.claims import read_rows
from bridge.drain.ledger.store import Ledger
from bridge.drain.pipeline.notifier import Notifier
from bridge.drain.pipeline.submitter import Submitter, Waiting

_STRETCH_MESSAGES = 250
_STRETCH_BYTES = 32 * 1024 * 1024
_LARGEST_PAGE = 32
_PLACES = (0, 1, 0.5)  # bad messages come in runs, so probes take the newest, oldest and middle in turn


class Prober:
    def __init__(self, submitter: Submitter, ledger: Ledger, intake: Intake, notifier: Notifier) -> None:
        self._submitter, self._ledger, self._intake, self._notifier = submitter, ledger, intake, notifier
        self._cursor, self._places = 1, itertools.cycle(_PLACES)
        self._found = False  # whether anything could be probed since the cursor was last at the head

    async def repeat(
        self, probe: Callable[[], Awaitable[bool]], wait: float, waiting: Waiting = contextlib.nullcontext
    ) -> None:
        """After `wait`, calls `probe` at growing intervals until it returns True or probing is over."""
        intake, gate, timings = self._intake, self._intake.gate, self._intake.timings
        interval = timings.first_probe_wait
        while True:
            with waiting():
                if await self._notifier.until(lambda: not intake.probing, wait):
                    return
            if gate.retry_after or self._submitter.full:
                wait = min(gate.retry_after or math.inf, timings.first_probe_wait)
                continue
            next_at = gate.clock() + interval
            if await probe():
                return
            wait, interval = next_at - gate.clock(), min(2 * interval, timings.longest_probe_wait)

    def nothing_to_probe(self) -> None:
        if self._intake.probing:
            self._intake.gate.reopen()

    async def probe_entity(self, peek: Peek) -> None:
        """Probes an entity without sessions during every outage, until it is cancelled."""
        intake, patience = self._intake, self._intake.timings.probe_patience

        async def probe() -> bool:
            # A POST that hangs is left running, so that it cannot hide the end of the outage.
            await asyncio.wait([group.create_task(self._probe(peek))], timeout=patience)
            return False

        async with asyncio.TaskGroup() as group:
            while True:
                await self._notifier.until(lambda: intake.probing)
                self._cursor, self._places = 1, itertools.cycle(_PLACES)
                await self.repeat(probe, intake.until_all_shut if intake.gate.failing else 0)

    async def _probe(self, peek: Peek) -> None:
        try:
            while self._intake.probing:
                if self._cursor == 1:
                    self._found = False
                if await self._submit_one_of(await self._peek_stretch(peek)):
                    return
                if self._cursor == 1:
                    if not self._found:
                        self.nothing_to_probe()
                    return
        except DatabaseUnavailable as error:
            self._intake.lose_ledger(str(error))
        except ConnectionError:
            pass  # the receiver reconnects, and the next probe peeks again

    async def _submit_one_of(self, stretch: list[Message]) -> bool:
        for request in await self._ranked(stretch):
            self._found = True
            verdict = await self._submitter.submit(request, probe=True, peeked=True)
            if verdict.from_target or verdict.outcome in (Outcome.FAILED, Outcome.WITHHELD):
                return True
        return False

    async def _ranked(self, stretch: list[Message]) -> list[Request]:
        """Puts the least-tried requests first, because they are the least likely to be bad messages."""
        requests = [await self._submitter.read(message) for message in filter(deliverable, reversed(stretch))]
        ids = [request.id for request in requests]
        rows = await self._ledger.read(lambda connection: read_rows(connection, ids, lock=False))
        useful = [each for each in requests if needs_a_post(rows.get(each.id), each, self._ledger.now())]
        tries = {each.id: rows[each.id].tries if each.id in rows else 0 for each in requests}
        ranked = sorted(useful, key=lambda request: tries[request.id])
        if equals := sum(tries[each.id] == tries[ranked[0].id] for each in ranked):
            ranked.insert(0, ranked.pop(round(next(self._places) * (equals - 1))))
        return ranked

    async def _peek_stretch(self, peek: Peek) -> list[Message]:
        """Each stretch follows the last, so that no number of bad messages hides the ones behind them."""
        stretch: list[Message] = []
        async for page in peek_pages(peek, self._cursor, first=1, largest=_LARGEST_PAGE):
            stretch += page
            self._cursor = number_of(page[-1]) + 1
            if len(stretch) >= _STRETCH_MESSAGES or sum(map(unpacked_size_of, stretch)) >= _STRETCH_BYTES:
                return stretch
        self._cursor = 1
        return stretch
