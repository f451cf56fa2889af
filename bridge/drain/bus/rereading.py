"""Finds out, with two peeks, how much of a dead-letter queue must be read to know it again.

A dead letter keeps its sequence number. So a new one is either past the last that is known, or it was in the
entity at the previous reading.
"""

import math
import time
from collections.abc import Callable, Collection

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import partition_in
from bridge.drain.bus.peeker import Peeker
from bridge.errors import BridgeError

SECONDS_PER_LETTER = 20  # between whole readings, which find what another program has taken from the middle


class Rereading:
    def __init__(
        self, seconds_per_letter: float = SECONDS_PER_LETTER, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds_per_letter, self._clock = seconds_per_letter, clock
        self._whole_at = -math.inf
        self._head: int | None = None  # of the entity
        self._floor = 1  # no message below it could still become a dead letter

    def expire(self) -> None:
        self._whole_at = -math.inf

    async def start(self, bus: Bus, dead: Peeker, known: Collection[int]) -> int:
        """The number to read from. Call `expire` if that reading does not reach its end."""
        end, now = max(known, default=0) + 1, self._clock()
        head = await _head_of(bus)
        floor, moved = self._floor, head != self._head
        self._head, self._floor = head, end if head is None else min(head, end)
        is_due = now >= self._whole_at + len(known) * self._seconds_per_letter
        if is_due or (moved and partition_in(end)) or await dead.first_number() != min(known):
            self._whole_at = now
            return 1
        return floor if floor < self._floor else end


async def _head_of(bus: Bus) -> int | None:
    try:
        async with Peeker(bus) as peeker:
            return await peeker.first_number()
    except BridgeError:
        return 1
