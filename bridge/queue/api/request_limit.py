"""Limits how many submit calls each token may make in a sliding window of time."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable

from bridge.serving.errors import HttpError

LIMITED_CALLS = frozenset({"POST /v1/jobs", "POST /v1/jobs/bulk", "POST /v1/batches"})


class RequestLimit:
    """Memory is bounded: only known tokens get here, and at most `requests` times are kept for each."""

    def __init__(self, requests: int, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._requests, self._seconds, self._clock = requests, seconds, clock
        self._expiries: dict[bytes, deque[float]] = defaultdict(deque)

    def spend(self, caller: bytes) -> None:
        now, expiries = self._clock(), self._expiries[caller]
        while expiries and expiries[0] <= now:
            expiries.popleft()
        if len(expiries) >= self._requests:
            detail = f"more than {self._requests} submit calls in {self._seconds:g} seconds"
            raise HttpError(429, detail, {"Retry-After": str(math.ceil(expiries[0] - now))})
        expiries.append(now + self._seconds)
