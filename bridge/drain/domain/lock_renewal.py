"""Decides when to renew the lock on a message or a session.

The broker says only when a lock ends, by its own clock. While its times agree with our clock, a lock is
renewed halfway. Once they have not, our clock only ever makes a renewal come sooner. It never says that a
lock is lost.
"""

import math
from datetime import datetime

import structlog

from bridge.drain.domain.timings import Timings

log = structlog.get_logger()

_LONGEST_LOCK_SECONDS = 300
_TOLERANCE_SECONDS = 2  # under half of the shortest lock that Service Bus allows
_SHORTEST_WAIT_SECONDS = 0.4
_ASSUMED_DURATION_SECONDS = 4  # of a lock that our clock says has already ended
_RENEWALS_PER_SECOND = 100  # a namespace throttles, so many locks are each renewed less often
_MOST_RENEWALS_PER_SECOND = 250  # to keep below this, even `longest_renewal` is exceeded
_SINGLE_RENEWALS = 20  # with more locks than this, they share calls
_LOCKS_PER_CALL = 100


class LockClock:
    """For one entity, whose locks all have one duration."""

    def __init__(self, timings: Timings) -> None:
        self.trusted, self._timings = True, timings

    def duration(self, expiry: datetime | None, now: datetime, enqueued: datetime | None = None) -> float:
        """Estimates how many seconds a lock that has just been granted will last."""
        if expiry is None:
            return math.inf
        by_our_clock = (expiry - now).total_seconds()
        if not 0 < by_our_clock <= _LONGEST_LOCK_SECONDS + _TOLERANCE_SECONDS:
            self.distrust("our clock is far from the broker's")
        self.compare(enqueued, now)
        by_our_clock = by_our_clock if by_our_clock > 0 else _ASSUMED_DURATION_SECONDS
        return min(by_our_clock, (expiry - enqueued).total_seconds()) if enqueued else by_our_clock

    def compare(self, enqueued: datetime | None, now: datetime) -> None:
        if enqueued and (enqueued - now).total_seconds() > _TOLERANCE_SECONDS:
            self.distrust("our clock is behind the broker's")

    def distrust(self, cause: str) -> None:
        if self.trusted:
            log.warning("locks_renewed_often", cause=cause)
        self.trusted = False

    def renewal_wait(self, duration: float, locks_held: int) -> float:
        halfway = max(duration / 2, _SHORTEST_WAIT_SECONDS)
        if self.trusted:
            return halfway
        paced = max(self._timings.usual_renewal, locks_held / _RENEWALS_PER_SECOND)
        longest = max(self._timings.longest_renewal, locks_held / _MOST_RENEWALS_PER_SECOND)
        return min(paced, halfway, longest)


def locks_per_call(locks_held: int) -> int:
    return _LOCKS_PER_CALL if locks_held > _SINGLE_RENEWALS else 1
