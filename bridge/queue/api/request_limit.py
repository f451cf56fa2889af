"""Limits how many submit calls a caller may make in a sliding window of time. Repeats are free."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from bridge.queue.domain import idempotency
from bridge.queue.storage.store import Store
from bridge.serving.errors import HttpError

LIMITED_CALLS = frozenset({"POST /v1/jobs", "POST /v1/jobs/bulk", "POST /v1/batches", "POST /v1/signals"})


@dataclass(frozen=True, slots=True)
class Charge:
    """What one call costs its caller. Only its body shows whether it is a repeat, so a refusal waits."""

    refusal: HttpError | None = None
    refund: Callable[[], None] = lambda: None

    async def admit(self, store: Store, keys: Iterable[idempotency.RequestKey]) -> None:
        if self.refusal and not await store.read(idempotency.all_used, keys):
            raise self.refusal


FREE = Charge()


class RequestLimit:
    """For one caller. It keeps at most `requests` times."""

    def __init__(self, requests: int, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._requests, self._seconds, self._clock = requests, seconds, clock
        self._expiries: deque[float] = deque()

    def charge(self) -> Charge:
        now, expiries = self._clock(), self._expiries
        while expiries and expiries[0] <= now:
            expiries.popleft()
        if len(expiries) >= self._requests:
            detail = f"more than {self._requests} submit calls in {self._seconds:g} seconds"
            return Charge(HttpError(429, detail, {"Retry-After": str(math.ceil(expiries[0] - now))}))
        expiries.append(now + self._seconds)
        return Charge(refund=self._refund)

    def _refund(self) -> None:
        """It takes back the newest time, which is at most one call's duration later than that call's own."""
        with suppress(IndexError):
            self._expiries.pop()
