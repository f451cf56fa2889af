"""At most `limit` starts in any `per` seconds per (`group`, `key`).

A `Rate` logs its key's recent starts, and a claim asks it for room. So that a backlog holds up no other
key, a ready job is *parked*, out of the index that claims read. Whenever a key's ready jobs change, its
`offer_at` becomes the time it next has room, and then as many as fit are *offered* to claims.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import orjson

from bridge.jobs.policies import RateLimit
from bridge.jobs.wire import MAX_JOBS, Status
from bridge.queue.storage.records import Job, Rate, digest
from bridge.queue.storage.schema import RATE_LIMITED
from bridge.queue.storage.sql import next_lane
from bridge.queue.storage.transaction import Transaction

_STEPS = 100  # starts within one such part of `per` share an entry, so a large limit keeps a short log
_KEPT_SECONDS = 86_400  # after its last start has left the window

_IN_THE_LANE = f"""SELECT seq FROM queue_jobs WHERE {RATE_LIMITED} AND rate_key = lanes.rate_key
    AND queue = lanes.queue AND kind = lanes.kind"""
# Each queue and kind gets an offer of its own: one that is paused or has no worker must not hold up the rest.
# Nor must suspects, which only some claims take, so the first jobs that are none are offered too.
_FIRST_IN_EACH_LANE = f"""
    WITH RECURSIVE lanes AS (
        SELECT job.rate_key, job.queue, job.kind FROM texts(:keys) AS wanted CROSS JOIN queue_jobs job
        WHERE job.seq = (
            SELECT seq FROM queue_jobs WHERE {RATE_LIMITED} AND rate_key = wanted.value
            ORDER BY queue, kind LIMIT 1)
        UNION ALL
        SELECT job.rate_key, job.queue, job.kind FROM lanes CROSS JOIN queue_jobs job
        WHERE job.seq = {next_lane(f"{RATE_LIMITED} AND rate_key = lanes.rate_key")})
    SELECT job.seq, job.rate_key, job.parked FROM lanes CROSS JOIN queue_jobs job WHERE job.seq IN each[
        SELECT * FROM ({_IN_THE_LANE} ORDER BY priority, seq LIMIT :room) AS first_of_all UNION
        SELECT * FROM ({_IN_THE_LANE} AND lapses = 0 ORDER BY priority, seq LIMIT :room) AS first_others]"""
_PARK = """
    UPDATE queue_jobs SET parked = :parked WHERE seq IN each[
        SELECT seq FROM queue_jobs WHERE seq IN numbers(:seqs) AND status = 'ready' FOR UPDATE SKIP LOCKED]
    RETURNING seq"""


def key_id(policy: RateLimit | None) -> str | None:
    return digest("rate", str(policy.group), str(policy.key)) if policy else None


def set_limit(tx: Transaction, key: str, policy: RateLimit) -> None:
    """The latest submit's limit applies to the whole key."""
    tx.rate_changes[key] = (policy, True)


def follow(tx: Transaction, job: Job) -> None:
    """A job of this policy has changed, so its key's offer may have to."""
    assert job.rate_key and job.policy.rate_limit
    job.parked = job.status == Status.READY
    tx.rate_changes.setdefault(job.rate_key, (job.policy.rate_limit, False))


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
    """Offer the jobs of keys whose time has come. True if more keys may be waiting."""
    due = "SELECT id FROM queue_rates WHERE offer_at <= :now ORDER BY offer_at LIMIT :limit"
    if not (keys := tx.sql.column(due, now=tx.now, limit=MAX_JOBS)):
        return False
    tx.lock_rates(keys)
    rates = [rate for key in keys if (rate := tx.rates.get(key))]
    by_room = defaultdict(list)
    for rate in rates:
        by_room[min(max(_room(rate, tx.now), 1), MAX_JOBS)].append(rate.id)
    first = [
        row for room, ids in by_room.items() for row in tx.sql.rows(_FIRST_IN_EACH_LANE, keys=ids, room=room)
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
    soonest = tx.sql.value("SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL")
    return math.inf if soonest is None else float(soonest - tx.now)


class Allowance:
    """How many more jobs each key lets one claim start."""

    def __init__(self, tx: Transaction, jobs_by_key: dict[str, int]) -> None:
        """`jobs_by_key` names one job of each key, whose own policy serves if the key was forgotten."""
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
        """Log the keys of the jobs that did start, and park those that were refused."""
        _set_parked(self._tx, self._refused, True)
        counts = Counter(started)
        for key, rate in self._rates.items():
            if counts[key]:
                _log_starts(rate, self._tx.now, counts[key])
            if counts[key] or self._room[key] < 0:
                # What is left of the last offer still fills the room, unless that offer was cut short.
                _plan_offer(self._tx, rate, at_once=rate.limit > MAX_JOBS or self._room[key] < 0)

    def _recall(self, key: str, seq: int) -> Rate:
        stored = self._tx.sql.value("SELECT policies FROM queue_jobs WHERE seq = :seq", seq=seq)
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
    """Gives those it reached: it skips a job that another service has locked."""
    return set(tx.sql.column(_PARK, seqs=seqs, parked=parked) if seqs else ())
