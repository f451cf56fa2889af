"""Finds out when an outage is over, at no cost in deliveries: it peeks a message and submits that."""

import asyncio
import itertools
from collections.abc import Iterator

from azure.servicebus import ServiceBusReceivedMessage as Message

from bridge.db.database import DatabaseUnavailable
from bridge.drain.body import size_of
from bridge.drain.bus.link import Link
from bridge.drain.ledger.standing import awaits_the_target, read_rows
from bridge.drain.parts import Parts
from bridge.drain.request import Request, deliverable, number_of
from bridge.drain.verdict import Outcome

_STRETCH_MESSAGES = 250
_STRETCH_BYTES = 32 * 1024 * 1024
_LARGEST_PAGE = 32
_PLACES = (0, 1, 0.5)  # bad messages come in runs, so probes take the newest, oldest and middle in turn
_LONGEST_WAIT_SECONDS = 5


def probe_waits() -> Iterator[float]:
    return itertools.chain((1, 2, 4), itertools.repeat(_LONGEST_WAIT_SECONDS))


class Prober:
    def __init__(self, link: Link, parts: Parts) -> None:
        self._link, self._submitter, self._ledger = link, parts.submitter, parts.ledger
        self._gate, self._pulse = parts.gate, parts.pulse
        self._cursor = 1
        self._places = itertools.cycle(_PLACES)
        self._found = False  # anything to probe, since the cursor was last at the head

    async def run(self) -> None:
        async with asyncio.TaskGroup() as probes:
            while True:
                await self._pulse.until(lambda: self._gate.probing)
                self._cursor, self._places = 1, itertools.cycle(_PLACES)
                await self._probe_until_open(probes)

    async def _probe_until_open(self, probes: asyncio.TaskGroup) -> None:
        gate, waits = self._gate, probe_waits()
        wait = gate.until_quiet if gate.failing else 0
        while not await self._pulse.until(lambda: not gate.probing, wait):
            if gate.retry_after or self._submitter.full:
                wait = min(gate.retry_after or 1, 1)
                continue
            next_at = gate.clock() + next(waits)
            # A POST that hangs is left behind: it must not hide the end of the outage.
            await asyncio.wait([probes.create_task(self._probe())], timeout=_LONGEST_WAIT_SECONDS)
            wait = next_at - gate.clock()

    async def _probe(self) -> None:
        while self._gate.probing:
            if self._cursor == 1:
                self._found = False
            stretch = await self._peek_stretch()
            try:
                if stretch is None or await self._submit_one_of(stretch):
                    return
            except DatabaseUnavailable as error:
                self._gate.lose_ledger(str(error))
                return
            if self._cursor == 1:
                if not self._found and self._gate.probing:
                    self._gate.reopen()
                return

    async def _submit_one_of(self, stretch: list[Message]) -> bool:
        for request in await self._ranked(stretch):
            self._found = True
            verdict = await self._submitter.submit(request, probe=True, peeked=True)
            if verdict.from_target or verdict.outcome in (Outcome.FAILED, Outcome.WITHHELD):
                return True
        return False

    async def _ranked(self, stretch: list[Message]) -> list[Request]:
        """Least tried first: that one is least likely to be a bad message."""
        requests = [await self._submitter.read(message) for message in filter(deliverable, reversed(stretch))]
        ids = [request.id for request in requests]
        rows = await self._ledger.read(lambda connection: read_rows(connection, ids, lock=False))
        open_ones = (
            each for each in requests if awaits_the_target(rows.get(each.id), each, self._ledger.now())
        )
        tries = {each.id: rows[each.id].tries if each.id in rows else 0 for each in requests}
        ranked = sorted(open_ones, key=lambda request: tries[request.id])
        if equals := sum(tries[each.id] == tries[ranked[0].id] for each in ranked):
            ranked.insert(0, ranked.pop(round(next(self._places) * (equals - 1))))
        return ranked

    async def _peek_stretch(self) -> list[Message] | None:
        """Each stretch follows the last, so that no number of bad messages hides the ones behind them."""
        stretch: list[Message] = []
        size = 0
        while len(stretch) < _STRETCH_MESSAGES and size < _STRETCH_BYTES:
            count = min(_LARGEST_PAGE, len(stretch) + 1, _STRETCH_BYTES * len(stretch) // (size + 1) + 1)
            page = await self._link.peek(count, self._cursor)
            if page is None:
                return None
            self._cursor = number_of(page[-1]) + 1 if page else 1
            if not page:
                break
            stretch += page
            size += sum(map(size_of, page))
        return stretch
