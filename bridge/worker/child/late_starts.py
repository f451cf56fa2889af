"""Decides whether a job with a rate limit is too late to start. The limit counted it at its claim."""

import math

_OVERLOAD_SECONDS = 10


class LateStarts:
    """An overloaded process starts every job late. It stops refusing them, or none would ever run."""

    def __init__(self) -> None:
        self._late_since = self._last_late = -math.inf

    def refuses(self, start_by: float, now: float) -> bool:
        if now <= start_by:
            self._last_late = -math.inf
            return False
        if now > self._last_late + _OVERLOAD_SECONDS:
            self._late_since = now
        self._last_late = now
        return now < self._late_since + _OVERLOAD_SECONDS
