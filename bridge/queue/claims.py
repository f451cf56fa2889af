"""Hands ready jobs to a worker: lower `priority` first, then older."""

from collections.abc import Sequence
from typing import Any

from bridge.jobs.wire import MAX_JOBS, MAX_REQUEST_BYTES, Status, WorkRequest
from bridge.queue.policies.rate_limit import Allowance
from bridge.queue.reading import JOB_VIEW, View, job_view
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.schema import OFFERED
from bridge.queue.storage.sql import Row, next_lane
from bridge.queue.storage.transaction import Transaction

# It hops through the index from one queue and kind to the next, and merges the heads of those wanted.
# So a backlog that is paused, or meant for other workers, costs one hop.
_CANDIDATES = f"""
    WITH RECURSIVE lanes AS (
        SELECT * FROM (SELECT queue, kind FROM queue_jobs WHERE {OFFERED} ORDER BY queue, kind LIMIT 1) AS one
        UNION ALL
        SELECT job.queue, job.kind FROM lanes CROSS JOIN queue_jobs job WHERE job.seq = {next_lane(OFFERED)})
    SELECT job.priority, job.seq, job.rate_key, job.size, job.lapses FROM lanes CROSS JOIN queue_jobs job
    WHERE (:any_queue OR lanes.queue IN texts(:queues)) AND (:any_kind OR lanes.kind IN texts(:kinds))
    AND lanes.queue NOT IN (SELECT queue FROM queue_paused) AND job.seq IN each[
        SELECT seq FROM queue_jobs WHERE {OFFERED} AND queue = lanes.queue AND kind = lanes.kind
        AND (:suspects OR lapses = 0) AND (priority, seq) > (:priority, :seq)
        ORDER BY priority, seq LIMIT :limit]
    ORDER BY job.priority, job.seq LIMIT :limit"""
_START = f"""
    UPDATE queue_jobs SET status = 'running', attempt = attempt + 1, worker = :worker,
        started_at = :now, due_at = :until, coalesce_key = NULL
    WHERE seq IN each[
        SELECT seq FROM queue_jobs WHERE seq IN numbers(:seqs) AND status = 'ready' FOR UPDATE SKIP LOCKED]
    RETURNING {JOB_VIEW}"""


class Claim:
    """Reads candidates a page at a time, since another service or a rate limit may take some away."""

    def __init__(self, tx: Transaction, request: WorkRequest) -> None:
        self._tx, self._request = tx, request
        self._after = (-(2**31), 0)
        self._size = 0
        self.suspects_left = request.suspects
        self.jobs: list[View] = []
        self.started: list[tuple[str, float]] = []  # each job's id and `started_at`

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
        return self._tx.sql.rows(
            _CANDIDATES,
            any_queue=queues is None,
            queues=queues or [],
            any_kind=kinds is None,
            kinds=kinds or [],
            suspects=self.suspects_left > 0,
            priority=self._after[0],
            seq=self._after[1],
            limit=limit,
        )

    def _start(self, page: Sequence[Row]) -> None:
        tx, request = self._tx, self._request
        allowance = Allowance(tx, {rate_key: seq for _, seq, rate_key, *_ in page if rate_key})
        chosen = self._choose(page, allowance)
        lease: dict[str, Any] = {"worker": request.worker, "now": tx.now, "until": tx.now + request.lease}
        rows = tx.sql.rows(_START, seqs=list(chosen), **lease) if chosen else ()
        started = {seq_of(row[0]): job_view(row) for row in rows}
        allowance.spend([key for seq, key in chosen.items() if key and seq in started])
        for job in (started[seq] for seq in chosen if seq in started):
            tx.counts[Status.READY, job["queue"], job["kind"]] -= 1
            tx.counts[Status.RUNNING, job["queue"], job["kind"]] += 1
            self.jobs.append(job)
            self.started.append((job["job_id"], lease["now"]))

    def _choose(self, page: Sequence[Row], allowance: Allowance) -> dict[int, str | None]:
        """The rate key of each job to start, by `seq`."""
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
