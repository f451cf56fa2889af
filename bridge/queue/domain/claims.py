"""Hands ready jobs to a worker: lower `priority` first, then by turn."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_JOBS, MAX_REQUEST_BYTES
from bridge.jobs.work import WorkRequest
from bridge.queue.domain import lifecycle, started_orders
from bridge.queue.domain.consequences import prepare_for_claims
from bridge.queue.domain.rates import RateAllowance
from bridge.queue.storage.reading import View, job_view, kind_and_run_at_of, queue_and_kind_of
from bridge.queue.storage.records import FIRST_PRIORITY
from bridge.queue.storage.sql import Row
from bridge.queue.storage.transaction import Transaction

_START = (FIRST_PRIORITY, 0, 0)  # before every `priority`, `turn` and `seq`
_TRIM_EVERY = 997  # jobs; a prime, so that lanes whose jobs take turns all get trimmed


@dataclass(slots=True)
class Claimed:
    """What one call has claimed. It is noted before the commit, since a commit's outcome can be unknown."""

    worker: str
    jobs: list[tuple[str, float]] = field(default_factory=list)  # each job's id and `started_at`
    abandoned: bool = False  # nobody waits for the answer, so nothing more is claimed


class JobClaimer:
    """Reads candidates page by page, since their policies or being a suspect may rule some of them out."""

    def __init__(self, tx: Transaction, request: WorkRequest, claimed: Claimed) -> None:
        self._tx, self._request, self._claimed = tx, request, claimed
        self._after = _START
        self._size = 0
        self.suspects_left = request.suspects
        self.jobs: list[View] = []
        self._stale: list[int] = []

    @property
    def full(self) -> bool:
        return len(self.jobs) == self._request.claim or self._size >= MAX_REQUEST_BYTES

    def fill(self) -> None:
        """Discarding a job may make room for another, so the candidates are then read again."""
        tx = self._tx
        self._read_through()
        while self._stale:
            for job in tx.lock_jobs(self._stale):
                lifecycle.discard_if_stale(tx, job)
            self._stale.clear()
            prepare_for_claims(tx)
            self._read_through()

    def _read_through(self) -> None:
        limit, self._after = self._request.claim, _START
        while not self.full and len(self._stale) < MAX_JOBS:
            page = self._candidates(limit)
            self._start(page)
            if len(page) < limit and (not page or self._after == tuple(page[-1][:3])):
                return
            limit = min(limit * 4, MAX_JOBS)

    def _candidates(self, limit: int) -> Sequence[Row]:
        queues, kinds = self._request.queues, self._request.kinds
        wanted = {"any_queue": queues is None, "any_kind": kinds is None, "suspects": self.suspects_left > 0}
        page = dict(zip(("priority", "turn", "seq"), self._after, strict=True), limit=limit)
        names = {"queues": queues or [], "kinds": kinds or []}
        offers = self._tx.jobs.offers()  # their lanes may not show them yet
        also = {"also": [job.seq for job in offers], "turns": [job.turn for job in offers]}
        return self._tx.sql.lock_candidates(**wanted, **names, **page, **also)

    def _start(self, page: Sequence[Row]) -> None:
        tx, request = self._tx, self._request
        allowance = RateAllowance(tx, {row[3]: row[2] for row in page if row[3]})
        chosen, now = self._choose(page, allowance), tx.now
        rows = tx.jobs.start(list(chosen), request.worker, now, now + request.lease)
        started = list(map(job_view, rows))
        tx.after_commit.waits.append((now, Counter(map(kind_and_run_at_of, rows)).items()))
        allowance.spend(filter(None, chosen.values()))
        for (queue, kind), count in Counter(map(queue_and_kind_of, rows)).items():
            tx.counts[Status.READY, queue, kind] -= count
            tx.counts[Status.RUNNING, queue, kind] += count
        self.jobs += started
        self._claimed.jobs += [(job["job_id"], now) for job in started]
        tx.queues_to_trim.update(row[6] for row in page if row[2] % _TRIM_EVERY == 0)

    def _choose(self, page: Sequence[Row], allowance: RateAllowance) -> dict[int, str | None]:
        """Returns the jobs to start, as a map from `seq` to rate limit key."""
        chosen: dict[int, str | None] = {}
        wanted = self._request.claim - len(self.jobs)
        tx, orders = self._tx, self._orders_of(page)
        for priority, turn, seq, rate_key, size, suspect, queue, kind, order_key, expires_at in page:
            if len(chosen) == wanted or self._size >= MAX_REQUEST_BYTES:
                tx.after_commit.ready.add((queue, kind))  # another claim may have skipped the locked job
                continue
            self._after = (priority, turn, seq)
            if suspect and not self.suspects_left:
                tx.after_commit.ready.add((queue, kind))
            elif (expires_at and expires_at <= tx.now) or (
                order_key and started_orders.is_superseded(tx, order_key, orders[seq])
            ):
                self._stale.append(seq)
            elif rate_key is None or allowance.admits(seq, rate_key):
                chosen[seq] = rate_key
                tx.jobs.turns.note_started(queue, priority, kind, turn)
                self.suspects_left -= suspect
                self._size += size
                if order_key:
                    started_orders.note_start(tx, order_key, orders[seq])
        return chosen

    def _orders_of(self, page: Sequence[Row]) -> dict[int, str]:
        """By `seq`, the `job_order` of each candidate that a newer call can supersede."""
        if not (keys := {row[2]: row[8] for row in page if row[8]}):
            return {}
        self._tx.started_orders.load(keys.values())
        return {row[0]: row[1] for row in self._tx.sql.rows("job_orders", seqs=list(keys))}
