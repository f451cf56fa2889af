"""A queue or subscription: an entity with delivery counts, time to live, scheduling and dead letters."""

from collections.abc import Callable
from dataclasses import replace
from heapq import heappop, heappush
from typing import Any

from bridge.localbus.entities.base import BaseEntity, EntityCounts, EntityOptions
from bridge.localbus.entities.message import AmqpMessage
from bridge.localbus.entities.message_store import StoredMessage
from bridge.localbus.entities.partitions import Sequencer

REASON, DESCRIPTION = "DeadLetterReason", "DeadLetterErrorDescription"
_MOST_FORWARDS = 4  # Azure's limit, which also ends a loop of entities that forward to each other


class MessageQueue(BaseEntity):
    def __init__(self, options: EntityOptions, sequencer: Sequencer) -> None:
        super().__init__(options)
        self.dead_letters = BaseEntity(options)
        self.forward_dead_letter: Callable[[AmqpMessage], None] | None = None
        self._sequencer = sequencer
        self._due: list[tuple[float, int]] = []  # a heap: when a message becomes active, or expires
        self._scheduled = 0

    def counts(self) -> EntityCounts:
        active = len(self._store) - self._scheduled
        return replace(super().counts(), active=active, dead_lettered=self.dead_letters.counts().active)

    def enqueue(self, message: AmqpMessage, sequence_number: int) -> None:
        now = self.options.clock()
        entry = StoredMessage(message, sequence_number, now, scheduled=message.scheduled_for > now)
        if entry.scheduled:
            self._scheduled += 1
            self._store.add(entry)
            heappush(self._due, (message.scheduled_for, sequence_number))
            return
        if message.header.ttl:
            entry.expires_at = now + message.header.ttl / 1000
            heappush(self._due, (entry.expires_at, sequence_number))
        self.add(entry)

    def unschedule(self, sequence_number: int) -> None:
        if (entry := self._store.get(sequence_number)) and entry.scheduled:
            self._scheduled -= 1
            self._store.remove(entry)

    def dead_letter(self, token: bytes, properties: dict[Any, Any]) -> None:
        self._move_to_dead_letters(self._unlock_with(token, properties))

    def apply_elapsed_time(self) -> None:
        super().apply_elapsed_time()
        self.dead_letters.apply_elapsed_time()
        while self._due and self._due[0][0] <= self.options.clock():
            entry = self._store.get(heappop(self._due)[1])
            if entry and entry.scheduled:
                self.unschedule(entry.sequence_number)
                self.enqueue(entry.message, self._sequencer.number(entry.message))
            elif entry and not entry.locked:
                self._expire(entry)

    def _fail(self, entry: StoredMessage) -> None:
        entry.delivery_count += 1
        if entry.delivery_count < self.options.max_delivery_count:
            self._offer(entry)
        else:
            description = f"Message could not be consumed after {entry.delivery_count} delivery attempts."
            self._reject(entry, "MaxDeliveryCountExceeded", description)

    def _offer(self, entry: StoredMessage) -> None:
        if entry.expires_at <= self.options.clock():  # it expired while it was locked
            self._expire(entry)
        else:
            super()._offer(entry)

    def _expire(self, entry: StoredMessage) -> None:
        if self.options.dead_letter_on_expiry:
            self._reject(entry, "TTLExpiredException", "The message expired and was dead lettered.")
        else:
            self._store.remove(entry)

    def _reject(self, entry: StoredMessage, reason: str, description: str) -> None:
        """Dead-letters a message for a reason of the bus's own."""
        entry.message = entry.message.with_properties({REASON: reason, DESCRIPTION: description})
        self._move_to_dead_letters(entry)

    def _move_to_dead_letters(self, entry: StoredMessage) -> None:
        self._store.remove(entry)
        if self.forward_dead_letter and entry.message.times_forwarded < _MOST_FORWARDS:
            self.forward_dead_letter(entry.message)
        else:
            self.dead_letters.add(entry)
