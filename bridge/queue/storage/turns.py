"""Gives a job its *turn* when it becomes ready or blocked. Jobs go by priority, then turn, then `seq`.

Turns and `seq` come from one counter. In a queue that has never had a tenant, each job takes the next
number, so that jobs go in the order in which they came, across queues too.

In any other queue, the jobs with one turn are a *round*, which has one job of each tenant. A job joins the
round after its tenant's last job, or after the round that is being served if that is later. So a tenant that
was idle has no credit, and one whose jobs have all left has no debt.

Jobs wait only for those of their tenant that move at the same pace. Others are held back by a rate limit, or
belong to a kind whose workers are slower, faster or missing, which shows in the round that it has reached.

Nothing is locked. Transactions that run together may put a tenant into the same rounds twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from bridge import exact_json
from bridge.queue.storage.records import JobRow, Round
from bridge.queue.storage.sql import Row, Sql

Key = tuple[Any, ...]


@dataclass(slots=True)
class _Line:
    """The ready jobs of one queue and priority."""

    serving: int
    by_kind: dict[str, int] = field(default_factory=dict)  # the same for each kind that has jobs on offer

    def kinds_at(self, serving: int) -> tuple[str, ...]:
        return tuple(kind for kind, own in self.by_kind.items() if abs(own - serving) <= 1)


class Turns:
    """For one transaction. What it has read stays valid for it, since it adds its own jobs to that."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._seqs_are_next = True
        self._has_tenants: dict[str, bool] = {}  # by queue
        self._lines: dict[Key, _Line] = {}
        self._read: dict[str, dict[Key, list[int]]] = defaultdict(dict)
        self._placed: dict[Key, list[int]] = {}  # a tenant's last turn, and that of its parked jobs
        self._reached: dict[tuple[str, int, str], int] = {}

    def assign(self, jobs: Sequence[JobRow], *, all_new: bool) -> None:
        """The jobs are in the order in which they came."""
        self._seqs_are_next &= all_new
        numbers = [job.seq for job in jobs] if self._seqs_are_next else self._sql.new_seqs(len(jobs))
        for job, number in zip(jobs, numbers, strict=True):
            job.turn = number
            if job.status == "blocked":
                job.turn, job.turn_of = job.seq if job.ordered else number, job.tenant or ""
        if queues := self._queues_with_tenants(jobs):
            jobs = [job for job in jobs if job.queue in queues]
            for job in jobs:
                job.turn_of = job.tenant or ""
            self._share_queues([job for job in jobs if job.status == "ready"])
            self._share_keys([job for job in jobs if job.status == "blocked" and not job.ordered])

    def note_started(self, queue: str, priority: int, kind: str, turn: int) -> None:
        """Calls for one lane come in the order of their turns."""
        self._reached[queue, priority, kind] = turn

    def flush(self, shard: int) -> None:
        self._sql.write(
            "raise_rounds", [Round(*key, shard, turn) for key, turn in sorted(self._reached.items())]
        )

    def _queues_with_tenants(self, jobs: Sequence[JobRow]) -> set[str]:
        known, queues = self._has_tenants, {job.queue for job in jobs}
        if unknown := queues - known.keys():
            found = self._sql.queues_with_tenants(list(unknown))
            known.update({queue: queue in found for queue in unknown})
        for queue in sorted({job.queue for job in jobs if job.tenant and not known[job.queue]}):
            self._sql.run("add_queue_with_tenants", queue=queue)
            self._sql.run("list_last_jobs_by_tenant", queue=queue)
            known[queue] = True
        return {queue for queue in queues if known[queue]}

    def _share_queues(self, jobs: Sequence[JobRow]) -> None:
        fronts = self._look_up("first_turn_of_rate_key", (_rate_key(job) for job in jobs if job.rate_key))
        floors, peers = [], {}  # by queue, priority, tenant and floor, the lanes that a job waits for
        for job in jobs:
            line = self._lines.get((job.queue, job.priority)) or self._read_line(job)
            own = fronts[_rate_key(job)][0] or None if job.rate_key else line.by_kind.get(job.kind)
            floors.append(floor := line.serving if own is None else min(line.serving, own))
            if (tenant := (job.queue, job.priority, job.turn_of, floor)) not in peers:
                peers[tenant] = [(*tenant[:3], kind, 0) for kind in line.kinds_at(floor)]
        wanted = chain(*peers.values(), (_parked_key(job) for job in jobs if job.parked))
        lasts = self._look_up("last_ready_turn", wanted, since=min(floors, default=0))
        for tenant, lanes in peers.items():
            self._placed.setdefault(tenant, [max((lasts[lane][0] for lane in lanes), default=0), 0])
        for job, floor in zip(jobs, floors, strict=True):
            last = self._placed[job.queue, job.priority, job.turn_of, floor]
            parked = max(last[1], *lasts[_parked_key(job)]) if job.parked else 0
            job.turn = last[job.parked] = max(floor, last[0], parked) + 1

    def _share_keys(self, jobs: Sequence[JobRow]) -> None:
        """Tenants that share a concurrency key take turns at it too."""
        fronts = self._look_up("first_blocked_turn", ((job.slot, job.priority) for job in jobs))
        lasts = self._look_up("last_blocked_turn", ((job.slot, job.priority, job.turn_of) for job in jobs))
        for job in jobs:
            front, last = fronts[job.slot, job.priority], lasts[job.slot, job.priority, job.turn_of]
            job.turn = last[0] = max(front[0], last[0]) + 1 if front[0] else job.turn
            front[0] = front[0] or job.turn

    def _read_line(self, job: JobRow) -> _Line:
        """An empty line starts again from this job's number, which keeps it level with other queues."""
        line = _line_of(self._sql.rows("rounds_and_fronts", queue=job.queue, priority=job.priority))
        if line is None:
            line = _Line(job.turn - 1)
            self.note_started(job.queue, job.priority, job.kind, line.serving)
        self._lines[job.queue, job.priority] = line
        return line

    def _look_up(self, query: str, keys: Iterable[Key], **parameters: int) -> dict[Key, list[int]]:
        """Returns turns by key, with 0 where there is no job."""
        known = self._read[query]
        if wanted := [key for key in dict.fromkeys(keys) if key not in known]:
            rows = self._sql.rows(query, wanted=exact_json.dumps(wanted).decode(), **parameters)
            known.update({key: [turn or 0 for turn in row] for key, row in zip(wanted, rows, strict=True)})
        return known


def _line_of(rows: Sequence[Row]) -> _Line | None:
    """The first job alone would not do: one that no worker takes would hold the rounds back for good."""
    reached = {kind: turn for kind, turn, _ in rows if turn is not None}
    by_kind = {kind: max(reached.get(kind, 0), first - 1) for kind, _, first in rows if first}
    if not (reached or by_kind):
        return None
    serving = max([*reached.values(), min(by_kind.values(), default=0)])
    return _Line(serving, {kind: min(own, serving) for kind, own in by_kind.items()})


def _rate_key(job: JobRow) -> Key:
    return job.rate_key, job.queue, job.kind, job.priority


def _parked_key(job: JobRow) -> Key:
    return job.queue, job.priority, job.turn_of, job.kind, 1
