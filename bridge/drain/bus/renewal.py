"""When to renew a lock, decided from plain values.

The broker says only when a lock ends, by its own clock. Ours may be ahead or behind by any amount, so it may
shorten the wait between renewals, and never lengthens it or says that a lock is lost.
"""

import math
from datetime import datetime

_SHORTEST_WAIT_SECONDS = 0.4
_USUAL_WAIT_SECONDS = 2  # under half of the shortest lock that Service Bus allows
_LONGEST_WAIT_SECONDS = 15
_RENEWALS_PER_SECOND = 100  # a namespace throttles, so many locks are each renewed less often


def lock_duration(expiry: datetime | None, now: datetime, enqueued: datetime | None = None) -> float:
    """An estimate in seconds, for a lock that has just been granted."""
    if expiry is None:
        return math.inf
    by_our_clock = (expiry - now).total_seconds() if expiry > now else 2 * _USUAL_WAIT_SECONDS
    return min(by_our_clock, (expiry - enqueued).total_seconds()) if enqueued else by_our_clock


def renewal_wait(duration: float, locks_held: int) -> float:
    paced = max(_USUAL_WAIT_SECONDS, locks_held / _RENEWALS_PER_SECOND)
    return min(paced, max(duration / 2, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
