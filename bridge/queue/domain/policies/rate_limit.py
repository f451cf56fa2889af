"""At most `limit` starts in any `per` seconds per (`group`, `key`).

A `Rate` logs its key's recent starts. So that one key's backlog does not slow down other claims, a ready
job is first *parked*: it is left out of the index that claims read. At the key's `offer_at`, which is
the next time that it has room, as many jobs as fit are *offered*: they are put into that index.
"""

from bridge import exact_json
from bridge.jobs.policies import RateLimit
from bridge.queue.storage.records import Rate, digest

_STEPS = 100  # starts in the same hundredth of `per` share one entry, which keeps the log short
_KEPT_SECONDS = 86_400  # after its last start has left the window


def key_id(policy: RateLimit | None) -> str | None:
    return digest("rate", str(policy.group), str(policy.key)) if policy else None


def new_rate(key: str, policy: RateLimit) -> Rate:
    return Rate(key, str(policy.group), str(policy.key), policy.limit, policy.per)


def room(rate: Rate, now: float) -> int:
    return rate.limit - sum(count for _, count in _recent(rate, now))


def next_room_at(rate: Rate, now: float) -> float | None:
    """When the oldest start leaves the window, or None if the window is empty."""
    starts = _recent(rate, now)
    return starts[0][0] + rate.per if starts else None


def log_starts(rate: Rate, now: float, count: int) -> None:
    starts = _recent(rate, now)
    if starts and starts[-1][0] * _STEPS // rate.per >= now * _STEPS // rate.per:
        at, earlier = starts.pop()  # a shared entry takes the later time, which errs on the safe side
        now, count = max(at, now), count + earlier
    rate.starts = exact_json.dumps([*starts, (now, count)]).decode()


def forget_start(rate: Rate, now: float, started_at: float) -> None:
    """Takes one start out of the log, if it is still there."""
    starts = _recent(rate, now)
    for place, (at, count) in enumerate(starts):
        if 0 <= at - started_at <= rate.per / _STEPS:
            starts[place : place + 1] = [(at, count - 1)] if count > 1 else []
            rate.starts = exact_json.dumps(starts).decode()
            return


def plan_offer(rate: Rate, now: float, at_once: bool = True) -> None:
    at_once = at_once or (rate.offer_at is not None and rate.offer_at <= now)
    rate.offer_at = now if at_once and room(rate, now) > 0 else next_room_at(rate, now) or now
    rate.expires_at = now + rate.per + _KEPT_SECONDS


def _recent(rate: Rate, now: float) -> list[tuple[float, int]]:
    starts = exact_json.loads(rate.starts)
    if starts and starts[-1][0] > now:  # the clock was set back, and those starts must not wait for it
        starts = [(min(at, now), count) for at, count in starts]
        rate.starts = exact_json.dumps(starts).decode()
    return [(at, count) for at, count in starts if at + rate.per > now]
