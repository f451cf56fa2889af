"""When to renew a lock, decided from plain values.

The broker says only when a lock ends, by its own clock. Ours may be ahead or behind by any amount, so it may
shorten the wait between renewals, and never lengthens it or says that a lock is lost.
"""

from datetime import UTC, datetime

_SHORTEST_WAIT_SECONDS = 0.4
_USUAL_WAIT_SECONDS = 2  # under half of the shortest lock that Service Bus allows
_LONGEST_WAIT_SECONDS = 15
_RENEWALS_PER_SECOND = 100  # a namespace throttles, so many locks are each renewed less often


def seconds_until(expiry: datetime | None) -> float:
    return (expiry - datetime.now(UTC)).total_seconds() if expiry else 0


def renewal_wait(lock_seconds: float, locks_held: int) -> float:
    """`lock_seconds` is how long the lock seemed to last when it was granted."""
    if lock_seconds <= 0:
        return _USUAL_WAIT_SECONDS
    paced = max(_USUAL_WAIT_SECONDS, locks_held / _RENEWALS_PER_SECOND)
    return max(_SHORTEST_WAIT_SECONDS, min(paced, lock_seconds / 2, _LONGEST_WAIT_SECONDS))
