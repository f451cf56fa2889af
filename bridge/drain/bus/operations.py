"""Counts what this process asks of a namespace, and keeps that within its allowance.

Receives, sends and peeks wait for the allowance. Settlements and renewals never do, but they use it up.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal
from weakref import WeakValueDictionary

Operation = Literal["receive", "settle", "renew", "peek", "send", "accept_session", "manage"]

BACKGROUND_PEEKS_PER_SECOND = 100
_MANAGE_CREDITS = 10  # any other operation takes one of a Standard namespace's 1,000 a second
_BURST_SECONDS = 0.2
_SLOWEST = 100  # credits a second, however often the namespace throttles
_DOUBLING_SECONDS = 20  # of the rate, after it was halved
_ONE_THROTTLING = 2  # seconds, for which the refusals of calls that were under way keep coming


class Allowance:
    """A bucket of credits that fills at `cap` a second, or more slowly after the namespace has throttled."""

    def __init__(self, cap: float = math.inf, clock: Callable[[], float] = time.monotonic) -> None:
        self._cap, self._clock = cap, clock
        self._balance, self._filled_at = math.inf, clock()
        self._recent = 0.0  # the credits of about the last second
        self._slowed_to, self._slowed_at = math.inf, -math.inf

    @property
    def most_at_once(self) -> float:
        return max(1, self._rate(self._clock()) * _BURST_SECONDS)

    def left(self) -> float:
        now = self._clock()
        passed, rate, self._filled_at = now - self._filled_at, self._rate(now), now
        self._recent *= math.exp(-passed)
        self._balance = rate if rate == math.inf else min(self._balance + passed * rate, self.most_at_once)
        return self._balance

    def spend(self, credits: int) -> None:
        self._balance = self.left() - credits
        self._recent += credits

    def seconds_for(self, credits: float) -> float:
        return credits / self._rate(self._clock())

    def wait_seconds(self) -> float:
        """Until a credit is left."""
        return 0 if (left := self.left()) >= 1 else self.seconds_for(1 - left)

    async def wait(self) -> None:
        while seconds := self.wait_seconds():  # noqa: ASYNC110 - others may take the credit first
            await asyncio.sleep(seconds)

    def slow_down(self) -> None:
        self.left()
        if (now := self._clock()) > self._slowed_at + _ONE_THROTTLING:
            self._slowed_to, self._slowed_at = max(_SLOWEST, min(self._recent, self._rate(now)) / 2), now

    def _rate(self, now: float) -> float:
        doublings = (now - self._slowed_at) / _DOUBLING_SECONDS
        return min(self._cap, self._slowed_to * 2**doublings if doublings < 10 else math.inf)


class Operations:
    """One namespace's, shared by every route and destination of the process."""

    def __init__(self, cap: float) -> None:
        self.counts: Counter[Operation] = Counter()
        self.allowance = Allowance(cap)

    def count(self, operation: Operation, times: int = 1) -> None:
        self.counts[operation] += times
        self.allowance.spend(times * (_MANAGE_CREDITS if operation == "manage" else 1))


by_namespace: WeakValueDictionary[str, Operations] = WeakValueDictionary()

# Tasks that read for the page, the metrics or events set it, since nobody waits for their peeks.
background: ContextVar[Allowance | None] = ContextVar("background", default=None)


def operations_on(namespace: str, cap: float | None) -> Operations:
    return by_namespace.setdefault(namespace.lower(), Operations(cap or math.inf))
