"""Applies the rate limit policy in a transaction: it parks and offers jobs, and logs their starts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from bridge.jobs.policies import RateLimit
from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_JOBS
from bridge.queue.domain.policies import rate_limit
from bridge.queue.storage.records import JobRow, Rate, parse_policies
from bridge.queue.storage.transaction import Transaction


def set_limit(tx: Transaction, key: str, policy: RateLimit) -> None:
    """The latest submit's limit applies to the whole key."""
    tx.rate_changes[key] = (policy, True)


def job_changed(tx: Transaction, job: JobRow) -> None:
    """Parks the job if it is ready, and notes that its key's next offer must be planned again."""
    assert job.rate_key and job.policy.rate_limit
    job.parked = job.status == Status.READY
    tx.rate_changes.setdefault(job.rate_key, (job.policy.rate_limit, False))


def forget_start(tx: Transaction, job: JobRow) -> None:
    """Gives back the start of a job that was claimed and never run."""
    if job.rate_key and job.started_at:
        tx.lock_rates([job.rate_key])
        if rate := tx.rates.get(job.rate_key):
            rate_limit.forget_start(rate, tx.now, job.started_at)
            tx.rates.save(rate)


def plan_offers(tx: Transaction) -> None:
    if tx.rate_changes:
        tx.lock_rates(tx.rate_changes)
    for key, (policy, submitted) in tx.rate_changes.items():
        rate = tx.rates.get(key) or rate_limit.new_rate(key, policy)
        if submitted:
            rate.limit, rate.per = policy.limit, policy.per
        rate_limit.plan_offer(rate, tx.now)
        tx.rates.save(rate)
    tx.rate_changes.clear()


def offer(tx: Transaction) -> bool:
    """Offers the jobs of keys whose `offer_at` has come. Returns True if more keys may be due."""
    tx.rates.flush()
    if not (keys := tx.sql.rates_due_an_offer(tx.now, MAX_JOBS)):
        return False
    tx.jobs.flush_pending()
    tx.lock_rates(keys)
    rates = [rate for key in keys if (rate := tx.rates.get(key))]
    by_room = defaultdict(list)
    for rate in rates:
        by_room[min(max(rate_limit.room(rate, tx.now), 1), MAX_JOBS)].append(rate.id)
    first = [
        row for room, ids in by_room.items() for row in tx.sql.rows("jobs_to_offer", keys=ids, room=room)
    ]
    offered = tx.jobs.set_parked([seq for seq, _, parked in first if parked], False)
    skipped = {key for seq, key, parked in first if parked and seq not in offered}
    waiting = {key for _, key, _ in first}
    for rate in rates:
        rate.offer_at = rate_limit.next_room_at(rate, tx.now) if rate.id in waiting else None
        if rate.id in skipped:  # whoever has locked the job may leave it unchanged, and plan no offer
            rate.offer_at = tx.now
        tx.rates.save(rate)
    return len(keys) == MAX_JOBS


def next_offer_in(tx: Transaction) -> float:
    tx.rates.flush()
    soonest = tx.sql.value("next_offer_time")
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
        self._room = {key: rate_limit.room(rate, tx.now) for key, rate in self._rates.items()}

    def admits(self, seq: int, key: str) -> bool:
        self._room[key] -= 1
        if self._room[key] < 0:
            self._refused.append(seq)
        return self._room[key] >= 0

    def spend(self, started: Iterable[str]) -> None:
        """Logs a start for each key in `started`, and parks the jobs that were refused."""
        tx, counts = self._tx, Counter(started)
        tx.jobs.set_parked(self._refused, True)
        for key, rate in self._rates.items():
            if counts[key]:
                rate_limit.log_starts(rate, tx.now, counts[key])
            if counts[key] or self._room[key] < 0:
                # What is left of the last offer still fills the room, unless that offer was cut short.
                rate_limit.plan_offer(rate, tx.now, at_once=rate.limit > MAX_JOBS or self._room[key] < 0)
                tx.rates.save(rate)

    def _recall(self, key: str, seq: int) -> Rate:
        policy = parse_policies(self._tx.sql.value("policies_of_job", seq=seq)).rate_limit
        assert policy
        return rate_limit.new_rate(key, policy)
