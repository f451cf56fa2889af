"""Learns what became of each message of a burst, from the dead-letter queue, the ledger or its absence."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage as Message
from sqlalchemy import Connection, select

from bridge.admin.burst.plan import INDEX_PROPERTY, Plan
from bridge.admin.letters import BURST_PROPERTY, Letter, text_property
from bridge.admin.peeking import Peeker
from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger.schema import correlations, correlations_in_every_revision, history
from bridge.drain.ledger.standing import State
from bridge.drain.ledger.store import Ledger
from bridge.drain.request import ledger_id, number_of
from bridge.drain.verdict import Outcome

ACCEPTED, DEDUPED, DEAD_LETTERED = "accepted", "deduped", "dead_lettered"
GONE = "gone"  # off the bus and not dead-lettered; only the ledger could say more

_IDS_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Fate:
    kind: str
    at: float  # by this machine's clock


class Tracker:
    """`entity` is peeked only where no ledger can be relied on."""

    def __init__(self, plan: Plan, dead: Peeker, entity: Peeker | None, ledger: Ledger | None) -> None:
        self.sent_at: list[float] = []
        self.sent = 0  # of those, the ones that the bus has confirmed
        self.fates: dict[int, Fate] = {}
        self.dead_letters: dict[int, Letter] = {}
        self._plan, self._dead, self._entity, self._ledger = plan, dead, entity, ledger
        self._dead_from = self._entity_from = 1  # sequence numbers below which nothing more is to be found
        self._counted: set[str] = set()  # the orders of messages that the ledger has told of

    async def skip_earlier_dead_letters(self) -> None:
        async for message in self._dead.messages():
            self._dead_from = number_of(message) + 1

    async def look(self, *, thorough: bool = False) -> None:
        """Thorough: without counting on sequence numbers to rise, or on messages to be taken in order."""
        sent, now = self.sent, time.time()
        waiting = await self._waiting(self._entity, sent, thorough) if self._entity else range(sent)
        await self._look_at_dead_letters(thorough)  # after the entity, or one that moves would be missed
        if self._ledger:
            await self._look_at_ledger(self._ledger)
        for index in range(sent):
            if index not in waiting:
                self.fates.setdefault(index, Fate(GONE, now))
            elif not self._told(index):  # a topic may hand it to the subscription late
                self.fates.pop(index, None)

    def _told(self, index: int) -> bool:
        return index in self.fates and self.fates[index].kind != GONE

    def _index_of(self, message: Message) -> int | None:
        if text_property(message, BURST_PROPERTY) != self._plan.tag:
            return None
        index: Any = (message.application_properties or {}).get(INDEX_PROPERTY.encode())
        return int(index)

    async def _waiting(self, entity: Peeker, sent: int, thorough: bool) -> range | set[int]:
        found = set()
        async for message in entity.messages(1 if thorough else self._entity_from):
            if (index := self._index_of(message)) is None:
                continue
            if not thorough:
                self._entity_from = number_of(message)
                return range(index, sent)
            found.add(index)
        return found

    async def _look_at_dead_letters(self, thorough: bool) -> None:
        async for message in self._dead.messages(1 if thorough else self._dead_from):
            index = self._index_of(message)
            if index is not None and index not in self.dead_letters:
                self.dead_letters[index] = Letter.of(message, self._plan.settings)
                self.fates[index] = Fate(DEAD_LETTERED, time.time())
        for index in range(self.sent):
            if index not in self.fates:
                break
            if letter := self.dead_letters.get(index):
                self._dead_from = letter.sequence_number + 1

    async def _look_at_ledger(self, ledger: Ledger) -> None:
        pending = defaultdict(list)
        for index in range(len(self.sent_at)):
            if not self._told(index):
                pending[self._plan.message_id(index)].append(index)
        try:
            rows = await ledger.read(lambda connection: _completed(connection, ledger.scope, list(pending)))
        except DatabaseUnavailable:
            return  # the bridge waits for it too
        skew = ledger.now() - time.time()
        for kind, message_id, order, at in rows:
            # A message that a probe got accepted is a duplicate too, once it is received.
            if order not in self._counted and pending[message_id]:
                self._counted.add(order)
                self.fates[pending[message_id].pop(0)] = Fate(kind, at - skew)


def _completed(
    connection: Connection, scope: str, message_ids: list[str]
) -> list[tuple[str, str, str, float]]:
    """Acceptances first, though they are read last: so none is missed whose duplicate is seen."""
    accepted, deduped = [], []
    own, past = correlations.c, history.c
    for start in range(0, len(message_ids), _IDS_AT_ONCE):
        some = message_ids[start : start + _IDS_AT_ONCE]
        query = select(past.message_id, past.job_order, past.at, past.outcome, past.scope)
        for row in connection.execute(query.where(past.message_id.in_(some))):
            if (row.outcome, row.scope) == (Outcome.DUPLICATE, scope):
                deduped.append((DEDUPED, row.message_id, row.job_order, row.at))
        theirs = own.message_id.in_(some) | own.id.in_([ledger_id(scope, each) for each in some])
        for found in connection.execute(select(*correlations_in_every_revision).where(theirs)):
            if (found.state, found.scope) == (State.ACCEPTED, scope):
                accepted.append(
                    (ACCEPTED, found.message_id or found.correlation, found.job_order, found.updated_at)
                )
    return accepted + deduped
