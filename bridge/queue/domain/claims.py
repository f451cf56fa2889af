"""Hands ready jobs to a worker: lower `priority` first, then older."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge.jobs.wire import MAX_JOBS, MAX_REQUEST_BYTES, Status, WorkRequest
from bridge.queue.domain.policies.rate_limit import RateAllowance
from bridge.queue.storage import queries
from bridge.queue.storage.reading import View, job_view
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Row
from bridge.queue.storage.transaction import Transaction


@dataclass(slots=True)
class Claimed:
    """What one call has claimed. It is noted before the commit, since a commit's outcome can be unknown."""

    worker: str
    jobs: list[tuple[str, float]] = field(default_factory=list)  # each job's id and `started_at`
    abandoned: bool = False  # nobody waits for the answer, so nothing more is claimed


class JobClaimer:
    """Reads candidates page by page, since another service or a rate limit may rule some of them out."""

    def __init__(self, tx: Transaction, request: WorkRequest, claimed: Claimed) -> None:
        self._tx, self._request, self._claimed = tx, request, claimed
        self._after = (-(2**31), 0)
        self._size = 0
        self.suspects_left = request.suspects
        self.jobs: list[View] = []

    @property
    def full(self) -> bool:
        return len(self.jobs) == self._request.claim or self._size >= MAX_REQUEST_BYTES

    def fill(self) -> None:
        limit = self._request.claim
        while not self.full:
            page = self._candidates(limit)
            self._start(page)
            if len(page) < limit and (not page or self._after == tuple(page[-1][:2])):
                return
            limit = min(limit * 4, MAX_JOBS)

    def _candidates(self, limit: int) -> Sequence[Row]:
        queues, kinds = self._request.queues, self._request.kinds
        wanted = {"any_queue": queues is None, "any_kind": kinds is None, "suspects": self.suspects_left > 0}
        page = {"priority": self._after[0], "seq": self._after[1], "limit": limit}
        names = {"queues": queues or [], "kinds": kinds or []}
        return self._tx.sql.rows(queries.CLAIM_CANDIDATES, **wanted, **names, **page)

    def _start(self, page: Sequence[Row]) -> None:
        tx, request = self._tx, self._request
        allowance = RateAllowance(tx, {rate_key: seq for _, seq, rate_key, *_ in page if rate_key})
        chosen = self._choose(page, allowance)
        lease: dict[str, Any] = {"worker": request.worker, "now": tx.now, "until": tx.now + request.lease}
        rows = tx.sql.rows(queries.START_JOBS, seqs=list(chosen), **lease) if chosen else ()
        started = {seq_of(row[0]): job_view(row) for row in rows}
        allowance.spend([key for seq, key in chosen.items() if key and seq in started])
        for job in (started[seq] for seq in chosen if seq in started):
            tx.counts[Status.READY, job["queue"], job["kind"]] -= 1
            tx.counts[Status.RUNNING, job["queue"], job["kind"]] += 1
            self.jobs.append(job)
            self._claimed.jobs.append((job["job_id"], lease["now"]))

    def _choose(self, page: Sequence[Row], allowance: RateAllowance) -> dict[int, str | None]:
        """Returns the jobs to start, as a map from `seq` to rate limit key."""
        chosen: dict[int, str | None] = {}
        wanted = self._request.claim - len(self.jobs)
        for priority, seq, rate_key, size, lapses in page:
            if len(chosen) == wanted or self._size >= MAX_REQUEST_BYTES:
                break
            self._after = (priority, seq)
            if lapses and not self.suspects_left:
                continue
            if rate_key is None or allowance.admits(seq, rate_key):
                chosen[seq] = rate_key
                self.suspects_left -= lapses > 0
                self._size += size
        return chosen
