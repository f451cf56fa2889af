"""What queues, subscriptions and dead-letter queues share: locking messages and settling them."""

import os
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from bridge.localbus.entities.message_store import Lock, MessageStore, StoredMessage
from bridge.localbus.entities.partitions import first_number_in, partition_ids, partition_of
from bridge.localbus.errors import LockLost, NotAllowed


@dataclass(frozen=True)
class EntityOptions:
    """The options that apply to every entity of a bus."""

    lock_seconds: float
    max_delivery_count: int
    dead_letter_on_expiry: bool
    partitions: int
    duplicate_detection_seconds: float
    count_releases: bool
    clock: Callable[[], float]


@dataclass(frozen=True)
class EntityCounts:
    """The first three count the messages there now; the others count events since the start."""

    active: int  # includes locked messages, but not scheduled ones
    locked: int
    dead_lettered: int
    completed: int
    deliveries: int
    abandoned: int


class BaseEntity:
    """Used directly as a dead-letter queue, where deliveries are not counted and messages never expire."""

    def __init__(self, options: EntityOptions) -> None:
        self.options = options
        # Called in order when a message may have become available. A watcher must take it later, not at once.
        self.watchers: dict[object, Callable[[], object]] = {}
        self._store = MessageStore()
        self._locks: OrderedDict[bytes, Lock] = OrderedDict()  # the first to expire comes first
        self._peek_turns = deque(partition_ids(options.partitions))
        self._completed = self._deliveries = self._abandoned = 0

    def counts(self) -> EntityCounts:
        return EntityCounts(
            len(self._store), len(self._locks), 0, self._completed, self._deliveries, self._abandoned
        )

    def add(self, entry: StoredMessage) -> None:
        self._store.add(entry)
        self._offer(entry)

    def messages(self) -> Iterator[StoredMessage]:
        return self._store.starting_at(0)

    def peek(self, sequence_number: int, session_id: str | None) -> Iterator[StoredMessage]:
        """Answers from one partition only: the next in turn that has a message at or after this number."""
        for _ in range(len(self._peek_turns)):
            self._peek_turns.rotate()
            if next(self._peek_partition(self._peek_turns[0], sequence_number, session_id), None):
                break
        return self._peek_partition(self._peek_turns[0], sequence_number, session_id)

    def require_one_partition(self, tokens: Iterable[bytes]) -> None:
        locks = (self._locks[token] for token in tokens if token in self._locks)
        if len({partition_of(lock.entry.sequence_number) for lock in locks}) > 1:
            raise NotAllowed(
                "Batching lock tokens for different partitions is not supported "
                "for an entity with partitioning enabled."
            )

    def take(self, session_id: str | None, *, delete: bool) -> Lock | None:
        """Locks the next message. With `delete`, removes it and returns it in a lock that is not held."""
        entry = self._store.pop(session_id)
        if entry is None:
            return None
        self._deliveries += 1
        lock = Lock(os.urandom(16), entry, self._next_expiry())
        if delete:
            self._store.remove(entry)
        else:
            entry.locked = True
            self._locks[lock.token] = lock
        return lock

    def renew(self, token: bytes) -> float:
        lock = self._held(token)
        lock.until = self._next_expiry()
        self._locks.move_to_end(token)
        return lock.until

    def complete(self, token: bytes) -> None:
        self._store.remove(self._unlock(token))
        self._completed += 1

    def abandon(self, token: bytes, properties: dict[Any, Any]) -> None:
        self._fail(self._unlock_with(token, properties))
        self._abandoned += 1

    def release(self, token: bytes) -> None:
        hand_back = self._fail if self.options.count_releases else self._offer
        hand_back(self._unlock(token))

    def dead_letter(self, token: bytes, properties: dict[Any, Any]) -> None:
        raise NotAllowed("A message in a dead-letter queue cannot be dead-lettered.")

    def apply_elapsed_time(self) -> None:
        """Expires locks and messages, and activates scheduled ones. Call it before any other method."""
        self._expire_locks()

    def _peek_partition(self, partition: int, start: int, session_id: str | None) -> Iterator[StoredMessage]:
        onward = self._store.starting_at(max(start, first_number_in(partition)))
        entries = takewhile(lambda entry: partition_of(entry.sequence_number) == partition, onward)
        return (entry for entry in entries if not session_id or entry.message.session_id == session_id)

    def _expire_locks(self) -> None:
        now = self.options.clock()
        while self._locks and (lock := next(iter(self._locks.values()))).until <= now:
            self._fail(self._unlock(lock.token))

    def _next_expiry(self) -> float:
        return self.options.clock() + self.options.lock_seconds

    def _held(self, token: bytes) -> Lock:
        if token not in self._locks:
            raise LockLost("The lock has expired, or the message is already settled.")
        return self._locks[token]

    def _unlock(self, token: bytes) -> StoredMessage:
        entry = self._held(token).entry
        entry.locked = False
        del self._locks[token]
        return entry

    def _unlock_with(self, token: bytes, properties: dict[Any, Any]) -> StoredMessage:
        """Adds the application properties that came with a settlement."""
        entry = self._held(token).entry
        entry.message = entry.message.with_properties(properties)
        return self._unlock(token)

    def _fail(self, entry: StoredMessage) -> None:
        self._offer(entry)

    def _offer(self, entry: StoredMessage) -> None:
        self._store.make_ready(entry, self._session_of(entry))
        self._wake_watchers()

    def _session_of(self, entry: StoredMessage) -> str | None:
        return None

    def _wake_watchers(self) -> None:
        for wake in self.watchers.values():
            wake()
