"""Finds out what became of each message of a burst, from the dead-letter queue, the ledger and the entity."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import suppress
from itertools import takewhile

from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage
from sqlalchemy import Connection, select

from bridge.admin.burst.plan import INDEX_PROPERTY, BurstPlan
from bridge.admin.message_summary import BURST_PROPERTY, MessageSummary, text_property
from bridge.db.database import DatabaseUnavailable
from bridge.drain.bus.message import number_of, property_of
from bridge.drain.bus.peeker import Peeker
from bridge.drain.domain.correlation import CorrelationState
from bridge.drain.domain.request import ledger_id
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.schema import correlations, history
from bridge.drain.ledger.store import Ledger

# LEFT_BUS: the message is neither waiting nor dead-lettered, and no ledger says what became of it.
ACCEPTED, DEDUPED, DEAD_LETTERED, LEFT_BUS = "accepted", "deduped", "dead_lettered", "left_bus"
IGNORED = "ignored"
_RESULTS = {Outcome.DUPLICATE: DEDUPED, Outcome.IGNORED: IGNORED}
_IDS_PER_QUERY = 500


class BurstTracker:
    """`entity` is given only when no ledger can be relied on, and `dead` unless dead letters are forwarded.

    Times are by this machine's clock.
    """

    def __init__(
        self, plan: BurstPlan, dead: Peeker | None, entity: Peeker | None, ledger: Ledger | None
    ) -> None:
        self.plan, self._dead, self._entity, self._ledger = plan, dead, entity, ledger
        self.sent_at: list[float] = []
        self.sent = 0  # how many sends the bus has confirmed
        self.results: dict[int, tuple[str, float]] = {}  # by message index: what happened, and when
        self.dead_letters: dict[int, MessageSummary] = {}
        self._verdicts: dict[int, tuple[str, float]] = {}  # the results other than LEFT_BUS
        self._dead_from = self._entity_from = 1  # the sequence numbers at which the next peeks start
        self._counted: set[str] = set()  # the `job_order` of each message found in the ledger

    def messages_to_send(self) -> Iterator[ServiceBusMessage]:
        for index in range(self.plan.total):
            self.sent_at.append(time.time())
            yield self.plan.message(index)

    def confirm_sent(self, count: int) -> None:
        self.sent += count

    async def skip_earlier_dead_letters(self) -> None:
        if self._dead:
            async for message in self._dead.messages():
                self._dead_from = number_of(message) + 1

    async def poll(self, *, full_scan: bool = False) -> None:
        """Only a full scan does not assume that sequence numbers rise and messages are taken in order."""
        sent, now = self.sent, time.time()
        full_scan = full_scan or any(peeker and peeker.partitioned for peeker in (self._dead, self._entity))
        # The entity comes first, or a message that is dead-lettered between the two peeks would be missed.
        waiting = await self._still_waiting(self._entity, sent, full_scan) if self._entity else range(sent)
        async for index, message in self._peek(self._dead, 1 if full_scan else self._dead_from):
            if index not in self.dead_letters:
                self.dead_letters[index] = MessageSummary.of(message, self.plan.settings)
                self._verdicts[index] = DEAD_LETTERED, time.time()
        if self._ledger:
            await self._read_ledger(self._ledger)
        # Rebuilt each time, because a topic may hand a message to its subscription late.
        left = {i: self.results.get(i, (LEFT_BUS, now)) for i in range(sent) if i not in waiting}
        self.results = left | self._verdicts
        for index in takewhile(self.results.__contains__, range(sent)):
            if dead_letter := self.dead_letters.get(index):
                self._dead_from = dead_letter.sequence_number + 1

    async def _peek(
        self, peeker: Peeker | None, start: int
    ) -> AsyncIterator[tuple[int, ServiceBusReceivedMessage]]:
        if not peeker:
            return
        async for message in peeker.messages(start):
            if text_property(message, BURST_PROPERTY) == self.plan.tag:
                yield int(str(property_of(message, INDEX_PROPERTY))), message

    async def _still_waiting(self, entity: Peeker, sent: int, full_scan: bool) -> Collection[int]:
        if full_scan:
            return {index async for index, _ in self._peek(entity, 1)}
        async for index, message in self._peek(entity, self._entity_from):
            self._entity_from = number_of(message)
            return range(index, sent)
        return ()

    async def _read_ledger(self, ledger: Ledger) -> None:
        pending = defaultdict(list)
        for index in range(len(self.sent_at)):
            if index not in self._verdicts:
                pending[self.plan.message_id(index)].append(index)
        with suppress(DatabaseUnavailable):  # the bridge waits for its ledger too
            rows = await ledger.read(lambda connection: _completed(connection, ledger.scope, list(pending)))
            for result, message_id, order, at in rows:
                # A message that a probe got accepted also shows as a duplicate, once it is received.
                if order not in self._counted and pending[message_id]:
                    self._counted.add(order)
                    self._verdicts[pending[message_id].pop(0)] = result, at - ledger.now() + time.time()


def _completed(connection: Connection, scope: str, ids: list[str]) -> list[tuple[str, str, str, float]]:
    """Acceptances are read after duplicates and listed before them, so no duplicate is seen without one."""
    accepted, deduped, own = [], [], correlations.c
    for some in (ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY)):
        past = select(*history.c["message_id", "job_order", "at", "outcome", "scope"])
        for row in connection.execute(past.where(history.c.message_id.in_(some))):
            if row.outcome in _RESULTS and row.scope == scope:
                deduped.append((_RESULTS[row.outcome], row.message_id, row.job_order, row.at))
        ours = own.message_id.in_(some) | own.id.in_([ledger_id(scope, i) for i in some])
        for row in connection.execute(select(correlations).where(ours)):
            if (row.state, row.scope) == (CorrelationState.ACCEPTED, scope):
                accepted.append((ACCEPTED, row.message_id or row.correlation, row.job_order, row.updated_at))
    return accepted + deduped
