"""At most `limit` starts in any `per` seconds per (`group`, `key`).

A `Rate` logs its key's recent starts. So that one key's backlog does not slow down other claims, a ready
job is first *parked*: it is left out of the index that claims read. At the key's `offer_at`, which is
the next time that it has room, as many jobs as fit are *offered*: they are put into that index.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import orjson

from bridge.jobs.policies import RateLimit
from bridge.jobs.wire import MAX_JOBS, Status
from bridge.queue.storage import queries
from bridge.queue.storage.records import JobRow, Rate, digest
from bridge.queue.storage.transaction import Transaction

_STEPS = 100  # starts in the same hundredth of `per` share one entry, which keeps the log short
_KEPT_SECONDS = 86_400  # after its last start has left the window


def key_id(policy: RateLimit | None) -> str | None:
    return digest("rate", str(policy.group), str(policy.key)) if policy else None


def set_limit(tx: Transaction, key: str, policy: RateLimit) -> None:
    """The latest submit's limit applies to the whole key."""
    tx.rate_changes[key] = (policy, True)


def job_changed(tx: Transaction, job: JobRow) -> None:
    """Parks the job if it is ready, and notes that its key's next offer must be planned again."""
    assert job.rate_key and job.policy.rate_limit
    job.parked = job.status == Status.READY
    tx.rate_changes.setdefault(job.rate_key, (job.policy.rate_limit, False))


def forget_start(tx: Transaction, job: JobRow) -> None:
    """Gives back the start of a job that was claimed and never run, if that is still in the log."""
    if not (job.rate_key and job.started_at):
        return
    tx.lock_rates([job.rate_key])
    if rate := tx.rates.get(job.rate_key):
        starts = _recent(rate, tx.now)
        for place, (at, count) in enumerate(starts):
            if 0 <= at - job.started_at <= rate.per / _STEPS:
                starts[place : place + 1] = [(at, count - 1)] if count > 1 else []
                rate.starts = orjson.dumps(starts).decode()
                tx.rates.save(rate)
                return


def plan_offers(tx: Transaction) -> None:
    if tx.rate_changes:
        tx.lock_rates(tx.rate_changes)
    for key, (policy, submitted) in tx.rate_changes.items():
        rate = tx.rates.get(key) or _new_rate(key, policy)
        if submitted:
            rate.limit, rate.per = policy.limit, policy.per
        _plan_offer(tx, rate)
    tx.rate_changes.clear()


def offer(tx: Transaction) -> bool:
    """Offers the jobs of keys whose `offer_at` has come. Returns True if more keys may be due."""
    if not (keys := tx.sql.column(queries.RATES_DUE_AN_OFFER, now=tx.now, limit=MAX_JOBS)):
        return False
    tx.lock_rates(keys)
    rates = [rate for key in keys if (rate := tx.rates.get(key))]
    by_room = defaultdict(list)
    for rate in rates:
        by_room[min(max(_room(rate, tx.now), 1), MAX_JOBS)].append(rate.id)
    first = [
        row
        for room, ids in by_room.items()
        for row in tx.sql.rows(queries.JOBS_TO_OFFER, keys=ids, room=room)
    ]
    offered = _set_parked(tx, [seq for seq, _, parked in first if parked], False)
    skipped = {key for seq, key, parked in first if parked and seq not in offered}
    waiting = {key for _, key, _ in first}
    for rate in rates:
        starts = _recent(rate, tx.now)
        rate.offer_at = starts[0][0] + rate.per if starts and rate.id in waiting else None
        if rate.id in skipped:  # whoever has locked the job may leave it unchanged, and plan no offer
            rate.offer_at = tx.now
        tx.rates.save(rate)
    tx.rates.flush()
    return len(keys) == MAX_JOBS


def next_offer_in(tx: Transaction) -> float:
    tx.rates.flush()
    soonest = tx.sql.value(queries.NEXT_OFFER_TIME)
    return math.inf if soonest is None else float(soonest - tx.now)


class RateAllowance:
    """How many more jobs each key lets one claim start."""

    def __init__(self, tx: Transaction, jobs_by_key: dict[str, int]) -> None:
        """`jobs_by_key` names one job for each key. Its policy is used if the key's row was deleted."""
        self._tx = tx
        self._refused: list[int] = []
        if jobs_by_key:
            tx.lock_rates(jobs_by_key)
        self._rates = {key: tx.rates.get(key) or self._recall(key, seq) for key, seq in jobs_by_key.items()}
        self._room = {key: _room(rate, tx.now) for key, rate in self._rates.items()}

    def admits(self, seq: int, key: str) -> bool:
        self._room[key] -= 1
        if self._room[key] < 0:
            self._refused.append(seq)
        return self._room[key] >= 0

    def spend(self, started: Sequence[str]) -> None:
        """Logs a start for each key in `started`, and parks the jobs that were refused."""
        _set_parked(self._tx, self._refused, True)
        counts = Counter(started)
        for key, rate in self._rates.items():
            if counts[key]:
                _log_starts(rate, self._tx.now, counts[key])
            if counts[key] or self._room[key] < 0:
                # What is left of the last offer still fills the room, unless that offer was cut short.
                _plan_offer(self._tx, rate, at_once=rate.limit > MAX_JOBS or self._room[key] < 0)

    def _recall(self, key: str, seq: int) -> Rate:
        stored = self._tx.sql.value(queries.POLICIES_OF_JOB, seq=seq)
        return _new_rate(key, RateLimit(**orjson.loads(stored)["rate_limit"]))


def _new_rate(key: str, policy: RateLimit) -> Rate:
    return Rate(key, str(policy.group), str(policy.key), policy.limit, policy.per)


def _recent(rate: Rate, now: float) -> list[tuple[float, int]]:
    starts = orjson.loads(rate.starts)
    if starts and starts[-1][0] > now:  # the clock was set back, and those starts must not wait for it
        starts = [(min(at, now), count) for at, count in starts]
        rate.starts = orjson.dumps(starts).decode()
    return [(at, count) for at, count in starts if at + rate.per > now]


def _room(rate: Rate, now: float) -> int:
    return rate.limit - sum(count for _, count in _recent(rate, now))


def _log_starts(rate: Rate, now: float, count: int) -> None:
    starts = _recent(rate, now)
    if starts and starts[-1][0] * _STEPS // rate.per >= now * _STEPS // rate.per:
        at, earlier = starts.pop()  # a shared entry takes the later time, which errs on the safe side
        now, count = max(at, now), count + earlier
    rate.starts = orjson.dumps([*starts, (now, count)]).decode()


def _plan_offer(tx: Transaction, rate: Rate, at_once: bool = True) -> None:
    at_once = at_once or (rate.offer_at is not None and rate.offer_at <= tx.now)
    has_room = _room(rate, tx.now) > 0
    starts = _recent(rate, tx.now)
    rate.offer_at = starts[0][0] + rate.per if starts and not (at_once and has_room) else tx.now
    rate.expires_at = tx.now + rate.per + _KEPT_SECONDS
    tx.rates.save(rate)


def _set_parked(tx: Transaction, seqs: list[int], parked: bool) -> set[int]:
    """Returns the jobs that it changed. It skips any that another service has locked."""
    return set(tx.sql.column(queries.SET_PARKED, seqs=seqs, parked=parked) if seqs else ())
