"""The limits on receiving: messages in a tick, requests under way, retries among them, and bytes."""

import math
from collections.abc import Callable

_RETRY_SHARE = 1 / 4  # of the budget and of the POST slots
# No more is asked of the broker than is left, so a small refill would make a ceiling of each round trip.
_LEAST_REFILL = 200
_BULK_SHARE = 0.4  # of what the slots could carry in bulk; more would only wait in memory, at both ends


class Budget:
    """How many messages may still be received in this tick."""

    def __init__(self, on_change: Callable[[], object], clock: Callable[[], float]) -> None:
        self.left = self.spent = self._size = 0  # `spent` counts from the start, across ticks
        self._on_change, self._clock, self._refill_until = on_change, clock, 0.0
        self._retries_left, self._granted_at, self._lasts = 0.0, 0.0, 0.0

    def grant(self, messages: int, *, lasts: float = 0, refill: bool = False) -> None:
        """What an earlier tick left over is not added, so the ceiling holds after a quiet period too."""
        self.left = self._size = max(messages, _LEAST_REFILL) if refill and lasts else messages
        self._granted_at, self._lasts = self._clock(), lasts
        self._refill_until = self._granted_at + lasts * refill
        # A fraction is carried over, so that a budget under 4 allows a retry now and then.
        self._retries_left = max(0, self._retries_left) % 1 + messages * _RETRY_SHARE
        self._on_change()

    def allows_retry(self) -> bool:
        """Retries have their share, and also whatever new messages have left unused so far in the tick."""
        now = self._clock()
        if now < self._refill_until:
            return True
        to_come = max(0, 1 - (now - self._granted_at) / self._lasts) if self._lasts else 0
        kept = 0 if self._retries_left >= 1 else self._size * (1 - _RETRY_SHARE) * to_come
        return self.left >= kept + 1

    def count_retry(self) -> None:
        self._retries_left -= 1

    def spend(self) -> None:
        self.left, self.spent = self.left - 1, self.spent + 1
        if self.left <= 0:
            if self._clock() < self._refill_until:
                self.left = self._size
            self._on_change()

    def refund(self) -> None:
        """For a message that was received but is not due, and so puts no load on the target."""
        self.left = min(self._size, self.left + 1)
        self._on_change()


class Window:
    """How many messages may await their verdicts. It starts at 1, so that few of them meet an outage."""

    def __init__(self, slots: int) -> None:
        self.size, self._slots = 1, slots
        self._postable = slots  # how many requests the POST slots can carry at once
        self.events_are_late = False  # it is then as small as without bulk POSTs, so that they catch up

    @property
    def ahead(self) -> int:
        """How many are received before there is a slot, so that no slot waits for the bus or the ledger."""
        return min(self._slots, max(0, self.size - self._postable))

    def follow_verdict(self, requests_per_post: int, *, quick: bool) -> None:
        """It moves one step at a time, and so never takes back credit that the broker was granted."""
        per_post = 1 if self.events_are_late else requests_per_post
        self._postable = max(per_post, self._slots * math.ceil(per_post * _BULK_SHARE))
        goal = self._postable + (self._slots if quick else 0)
        self.size = min(goal, self.size + 1) if self.size <= goal else self.size - 1

    def double(self) -> None:
        self.size = max(self.size, min(self._postable, 2 * self.size))

    def reset(self) -> None:
        self.size = 1


class RetrySlots:
    """The POST slots that retries may fill. One stays reserved while its message is handed back."""

    def __init__(self, concurrency: int, return_wait: float, clock: Callable[[], float]) -> None:
        self.size = max(1, int(concurrency * _RETRY_SHARE))
        self._return_wait, self._clock = return_wait, clock
        self._hanging_by_key: dict[object, bool] = {}  # whether the last try of each slot's request timed out
        self._awaited_until: dict[object, float] = {}
        self._asking_since = math.inf

    def __contains__(self, number: int) -> bool:
        return number in self._hanging_by_key

    @property
    def awaited(self) -> int:
        """How many slots are reserved for retries that have yet to start."""
        return len(self._awaited_until)

    def has_room(self, *, hanging: bool = False) -> bool:
        """Retries that may hang again leave one slot to the others, unless there is only one."""
        if hanging and sum(self._hanging_by_key.values()) >= max(1, self.size - 1):
            return False
        return len(self._hanging_by_key) < self.size

    def reserve(self, number: int, *, hanging: bool) -> None:
        self._hanging_by_key[number], self._awaited_until[number] = hanging, math.inf

    def handed_back(self, number: int) -> None:
        if number in self._awaited_until:
            self._awaited_until[number] = self._clock() + self._return_wait

    def arrived(self, number: int, *, redelivered: bool) -> None:
        """A retry from another replica has no reservation, and may take a slot too many."""
        self._asking_since = math.inf  # it may have used the last credit
        if number not in self._awaited_until:  # those that we await would have come first
            self._end_overdue()
        if redelivered or number in self._awaited_until:
            self.start(number)

    def start(self, key: object) -> None:
        self._hanging_by_key.setdefault(key, False)
        self._awaited_until.pop(key, None)

    def end(self, key: object) -> None:
        self._hanging_by_key.pop(key, None)
        self._awaited_until.pop(key, None)

    def review(self, *, asking: bool) -> None:
        """`asking` is whether the broker has credit. Without it, no message could have come."""
        now = self._clock()
        self._asking_since = min(self._asking_since, now) if asking else math.inf
        if self._asking_since <= now - self._return_wait:
            self._end_overdue()

    def _end_overdue(self) -> None:
        """Frees the slots of messages that were dead-lettered, or went to another replica."""
        for number in [number for number, until in self._awaited_until.items() if until <= self._clock()]:
            self.end(number)


class BodyMemory:
    """Limits the bytes of the bodies in hand. A body's size is unknown until it arrives, so it is guessed."""

    def __init__(self, most_bytes: int) -> None:
        self._free, self._usual = most_bytes, 0.0
        self._sizes: dict[object, int] = {}

    @property
    def room(self) -> int:
        """How many more messages may be asked for."""
        return max(0, 1 + int(self._free // (self._usual + 1)))

    def take(self, owner: object, size: int) -> None:
        self._usual = max(size, self._usual * 0.9)
        self._sizes[owner] = size
        self._free -= size

    def free(self, owner: object) -> None:
        self._free += self._sizes.pop(owner, 0)
