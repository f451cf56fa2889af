"""What queues, subscriptions and dead-letter queues share: locking messages and settling them."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bridge.localbus.entities.message_store import MessageStore, StoredMessage
from bridge.localbus.errors import LockLost, NotAllowed


@dataclass(frozen=True)
class EntityOptions:
    """The options that apply to every entity of a bus."""

    lock_seconds: float
    max_delivery_count: int
    dead_letter_on_expiry: bool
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


@dataclass(slots=True)
class Lock:
    token: bytes
    entry: StoredMessage
    until: float


class BaseEntity:
    """Used directly as a dead-letter queue, where deliveries are not counted and messages never expire."""

    def __init__(self, options: EntityOptions) -> None:
        self.options = options
        # Called in order when a message may have become available. A watcher must take it later, not at once.
        self.watchers: dict[object, Callable[[], object]] = {}
        self._store = MessageStore()
        self._locks: OrderedDict[bytes, Lock] = OrderedDict()  # the first to expire comes first
        self._completed = self._deliveries = self._abandoned = 0

    def counts(self) -> EntityCounts:
        return EntityCounts(
            len(self._store), len(self._locks), 0, self._completed, self._deliveries, self._abandoned
        )

    def add(self, entry: StoredMessage) -> None:
        self._store.add(entry)
        self._offer(entry)

    def peek(self, sequence_number: int) -> Iterator[StoredMessage]:
        return self._store.starting_at(sequence_number)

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

    def abandon(self, token: bytes) -> None:
        self._fail(self._unlock(token))
        self._abandoned += 1

    def release(self, token: bytes) -> None:
        self._offer(self._unlock(token))

    def dead_letter(self, token: bytes, reason: str | None, description: str | None) -> None:
        raise NotAllowed("A message in a dead-letter queue cannot be dead-lettered.")

    def apply_elapsed_time(self) -> None:
        """Expires locks and messages, and activates scheduled ones. Call it before any other method."""
        self._expire_locks()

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
