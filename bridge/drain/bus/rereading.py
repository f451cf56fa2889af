"""Finds out, with few peeks, how much of a dead-letter queue must be read to know it again.

A dead letter keeps its sequence number. So a new one is either past the last that is known, or it was in the
entity at the previous reading and has left it since.
"""

import math
import time
from collections.abc import Callable, Collection
from contextlib import aclosing

from azure.servicebus import ServiceBusMessageState

from bridge.drain.bus.client import Bus
from bridge.drain.bus.message import number_of, partition_in
from bridge.drain.bus.peeker import Peeker
from bridge.errors import BridgeError

SECONDS_PER_LETTER = 20  # between whole readings, which find what another program has taken from the middle
_MOST_WATCHED = 100


class Rereading:
    def __init__(
        self, seconds_per_letter: float = SECONDS_PER_LETTER, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds_per_letter, self._clock = seconds_per_letter, clock
        self._whole_at = -math.inf
        self._watched: set[int] = set()  # the waiting messages below `_unwatched`
        self._unwatched = 1

    def expire(self) -> None:
        self._whole_at = -math.inf

    async def start(self, bus: Bus, dead: Peeker, known: Collection[int]) -> int:
        """The number to read from. A reading that is cut short must be finished, or forget `known`."""
        end, now = max(known, default=0) + 1, self._clock()
        watched, unwatched = self._watched, self._unwatched
        first = 1 if partition_in(end) else min([*watched, unwatched])
        is_due = now >= self._whole_at + len(known) * self._seconds_per_letter
        is_due = is_due or await dead.first_number() != min(known)
        self._watched, self._unwatched = await _waiting_between(bus, first, end)
        if is_due:
            self._whole_at = now
            return 1
        return min(*watched - self._watched, unwatched, await _first_new(dead, known))


async def _first_new(dead: Peeker, known: Collection[int]) -> int:
    """Each partition has an end of its own, past which new dead letters appear."""
    *lower, last = {partition_in(number): number for number in sorted(known)}.values()
    for end in lower:
        if (found := await dead.first_number(end + 1)) and found not in known:
            return found
    return last + 1


async def _waiting_between(bus: Bus, first: int, end: int) -> tuple[set[int], int]:
    """Also returns how far it looked. A scheduled message gets a new number when it falls due."""
    waiting, peeked = set[int](), 0
    if first >= end:
        return waiting, end
    try:
        async with Peeker(bus) as peeker, aclosing(peeker.messages(first)) as messages:
            async for message in messages:
                if (number := number_of(message)) >= end or (peeked := peeked + 1) > _MOST_WATCHED:
                    return waiting, min(number, end)
                if message.state != ServiceBusMessageState.SCHEDULED:
                    waiting.add(number)
    except BridgeError:
        return set(), first
    return waiting, end
