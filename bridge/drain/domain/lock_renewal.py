"""Decides when to renew the lock on a message or a session.

The broker says only when a lock ends, by its own clock. Ours may be ahead or behind by any amount, so we use
it only to renew sooner, and never to renew later or to conclude that a lock is lost.
"""

import math
from datetime import datetime

from bridge.drain.domain.timings import DEFAULT_TIMINGS, Timings

_SHORTEST_WAIT_SECONDS = 0.4
_ASSUMED_DURATION_SECONDS = 4  # of a lock that our clock says has already ended
_RENEWALS_PER_SECOND = 100  # a namespace throttles, so many locks are each renewed less often
_MOST_RENEWALS_PER_SECOND = 250  # to keep below this, even `longest_renewal` is exceeded
_SINGLE_RENEWALS = 20  # with more locks than this, they share calls
_LOCKS_PER_CALL = 100


def lock_duration(expiry: datetime | None, now: datetime, enqueued: datetime | None = None) -> float:
    """Estimates how many seconds a lock that has just been granted will last."""
    if expiry is None:
        return math.inf
    by_our_clock = (expiry - now).total_seconds() if expiry > now else _ASSUMED_DURATION_SECONDS
    return min(by_our_clock, (expiry - enqueued).total_seconds()) if enqueued else by_our_clock


def renewal_wait(duration: float, locks_held: int, timings: Timings = DEFAULT_TIMINGS) -> float:
    paced = max(timings.usual_renewal, locks_held / _RENEWALS_PER_SECOND)
    longest = max(timings.longest_renewal, locks_held / _MOST_RENEWALS_PER_SECOND)
    return min(paced, max(duration / 2, _SHORTEST_WAIT_SECONDS), longest)


def locks_per_call(locks_held: int) -> int:
    return _LOCKS_PER_CALL if locks_held > _SINGLE_RENEWALS else 1
