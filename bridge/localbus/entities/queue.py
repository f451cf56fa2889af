"""A queue or subscription: an entity with delivery counts, time to live, scheduling and dead letters."""

from collections.abc import Iterator
from dataclasses import replace
from heapq import heappop, heappush

from bridge.localbus.entities.base import BaseEntity, EntityCounts, EntityOptions
from bridge.localbus.entities.message import Message
from bridge.localbus.entities.message_store import StoredMessage


class MessageQueue(BaseEntity):
    def __init__(self, options: EntityOptions, sequence_numbers: Iterator[int]) -> None:
        super().__init__(options)
        self.dead_letters = BaseEntity(options)
        self._sequence_numbers = sequence_numbers  # a topic's subscriptions share them
        self._due: list[tuple[float, int]] = []  # a heap: when a message becomes active, or expires
        self._scheduled = 0

    def counts(self) -> EntityCounts:
        active = len(self._store) - self._scheduled
        return replace(super().counts(), active=active, dead_lettered=self.dead_letters.counts().active)

    def enqueue(self, message: Message, sequence_number: int) -> None:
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

    def dead_letter(self, token: bytes, reason: str | None, description: str | None) -> None:
        self._move_to_dead_letters(self._unlock(token), reason, description)

    def apply_elapsed_time(self) -> None:
        super().apply_elapsed_time()
        self.dead_letters.apply_elapsed_time()
        while self._due and self._due[0][0] <= self.options.clock():
            entry = self._store.get(heappop(self._due)[1])
            if entry and entry.scheduled:
                self.unschedule(entry.sequence_number)
                self.enqueue(entry.message, next(self._sequence_numbers))
            elif entry and not entry.locked:
                self._expire(entry)

    def _fail(self, entry: StoredMessage) -> None:
        entry.delivery_count += 1
        if entry.delivery_count < self.options.max_delivery_count:
            self._offer(entry)
        else:
            description = f"Message could not be consumed after {entry.delivery_count} delivery attempts."
            self._move_to_dead_letters(entry, "MaxDeliveryCountExceeded", description)

    def _offer(self, entry: StoredMessage) -> None:
        if entry.expires_at <= self.options.clock():  # it expired while it was locked
            self._expire(entry)
        else:
            super()._offer(entry)

    def _expire(self, entry: StoredMessage) -> None:
        if self.options.dead_letter_on_expiry:
            self._move_to_dead_letters(
                entry, "TTLExpiredException", "The message expired and was dead lettered."
            )
        else:
            self._store.remove(entry)

    def _move_to_dead_letters(
        self, entry: StoredMessage, reason: str | None, description: str | None
    ) -> None:
        self._store.remove(entry)
        given = {"DeadLetterReason": reason, "DeadLetterErrorDescription": description}
        message = entry.message.with_properties({name: text for name, text in given.items() if text})
        self.dead_letters.add(replace(entry, message=message))
