"""Gives a job its *turn* when it becomes ready or blocked. Jobs go by priority, then turn, then `seq`.

Turns and `seq` come from one counter. In a queue that has never had a tenant, each job takes the next
number, so that jobs go in the order in which they came, across queues too.

In any other queue, the jobs with one turn are a *round*, which has one job of each tenant. A job joins the
round after its tenant's last job, or after the round that is being served if that is later. So a tenant that
was idle has no credit, and one whose jobs have all left has no debt.

Nothing is locked. Transactions that run together may put a tenant into the same rounds twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bridge import exact_json
from bridge.queue.storage.records import JobRow, Round
from bridge.queue.storage.sql import Row, Sql

Key = tuple[Any, ...]


@dataclass(slots=True)
class _Line:
    """The ready jobs of one queue and priority."""

    serving: int
    behind: dict[str, int] = field(default_factory=dict)  # the same by kind, where its workers are slower


class Turns:
    """For one transaction. What it has read stays valid for it, since it adds its own jobs to that."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._seqs_are_next = True
        self._has_tenants: dict[str, bool] = {}  # by queue
        self._lines: dict[Key, _Line] = {}
        self._read: dict[str, dict[Key, list[int]]] = defaultdict(dict)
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
        """A job does not wait for its tenant's jobs that a rate limit holds back, unless it has one too."""
        fronts = self._look_up("first_turn_of_rate_key", (_rate_key(job) for job in jobs if job.rate_key))
        floors = []
        for job in jobs:
            line = self._lines.get((job.queue, job.priority)) or self._read_line(job)
            own = fronts[_rate_key(job)][0] or None if job.rate_key else line.behind.get(job.kind)
            floors.append(line.serving if own is None else min(line.serving, own))
        tenants = [(job.queue, job.priority, job.turn_of) for job in jobs]
        lasts = self._look_up("last_ready_turns", tenants, since=min(floors, default=0))
        for job, floor, tenant in zip(jobs, floors, tenants, strict=True):
            last = lasts[tenant]  # among the jobs that are not parked, and among those that are
            job.turn = last[job.parked] = max(floor, last[False], last[job.parked]) + 1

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
    return _Line(max([*reached.values(), min(by_kind.values(), default=0)]), by_kind)


def _rate_key(job: JobRow) -> Key:
    return job.rate_key, job.queue, job.kind, job.priority
