"""Finds and counts the jobs that match a list's filters.

No index serves every combination of filters. One index therefore gives candidates, which are then checked
against all the filters, a bounded number at a time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bridge.jobs.status import PENDING, Status
from bridge.queue.storage.sql import Row, Sql

AFTER_EVERY_JOB = 2**62

_REACH = 100_000  # how many candidates one search checks, unless its caller says otherwise
_EVERY_STATUS = frozenset(Status)


def statuses_named(name: str | None) -> frozenset[Status]:
    if name is None:
        return _EVERY_STATUS
    return PENDING if name == "pending" else frozenset({Status(name)})


@dataclass(frozen=True)
class JobFilter:
    statuses: frozenset[Status] = _EVERY_STATUS
    kind: str | None = None
    queue: str | None = None
    batch_id: str | None = None
    correlation_id: str | None = None
    key: str | None = None
    group: str | None = None
    tenant: str | None = None
    parent_id: str | None = None
    error_type: str | None = None

    def within(self, statuses: Iterable[Status]) -> "JobFilter":
        return replace(self, statuses=self.statuses.intersection(statuses))

    @property
    def is_counted(self) -> bool:
        """The queue keeps counts by status, kind and queue, and by nothing else."""
        return self == JobFilter(self.statuses, self.kind, self.queue)

    @property
    def parameters(self) -> dict[str, object]:
        return vars(self) | {"statuses": [status.value for status in self.statuses]}


class FoundJobs(NamedTuple):
    jobs: list[Row]  # the `seq`, `size` and `status` of each
    next_cursor: int | None  # where to go on from, if more jobs may match

    @property
    def seqs(self) -> list[int]:
        return [job[0] for job in self.jobs]


def matching(sql: Sql, seqs: list[int], wanted: JobFilter) -> list[Row]:
    """The `seq`, `size` and `status` of those of the jobs that match, newest first."""
    return list(sql.rows("matching_jobs", seqs=seqs, **wanted.parameters)) if seqs else []


def find_jobs(
    sql: Sql, wanted: JobFilter, limit: int, before: int | None = None, reach: int = _REACH
) -> FoundJobs:
    """Newest first. It gives fewer than `limit` jobs and a cursor if it has checked `reach` candidates."""
    jobs: list[Row] = []
    step = limit + 1
    while reach > 0:
        step = min(step, reach)
        candidates = _candidates(sql, wanted, step + 1, before)  # one more shows whether these are the last
        jobs += matching(sql, candidates[:step], wanted)
        if len(jobs) > limit:
            return FoundJobs(jobs[:limit], jobs[limit - 1][0])
        if len(candidates) <= step:
            return FoundJobs(jobs, None)
        before, reach, step = candidates[step - 1], reach - step, step * 8
    return FoundJobs(jobs, before)


def next_lot(sql: Sql, wanted: JobFilter, before: int) -> tuple[Sequence[Row], int | None]:
    """The `seq` and `status` of many jobs that match, newest first, and the next call's `before`."""
    if wanted.is_counted:  # every candidate matches
        jobs = sql.rows("seqs_by_lane", **wanted.parameters, limit=_REACH, before=before)
        return jobs, jobs[-1][0] if len(jobs) == _REACH else None
    seqs = _candidates(sql, wanted, _REACH, before)
    jobs = [(seq, status) for seq, _, status in matching(sql, seqs, wanted)]
    return jobs, seqs[-1] if len(seqs) == _REACH else None


def count_jobs(sql: Sql, wanted: JobFilter) -> int:
    """Only for a filter that `is_counted`."""
    return sum(int(count) for _, count in sql.rows("job_counts", **wanted.parameters))


def next_seq(sql: Sql) -> int:
    """Every job that exists now has a lower `seq`."""
    return 1 + max(_candidates(sql, JobFilter(), 1, None), default=0)


def _candidates(sql: Sql, wanted: JobFilter, limit: int, before: int | None) -> list[int]:
    if not wanted.statuses:
        return []
    if wanted.correlation_id:
        query = "seqs_by_correlation_id"
    elif wanted.parent_id:
        query = "seqs_by_parent"
    elif wanted.batch_id:
        query = "seqs_by_batch"
    elif (wanted.key is not None or wanted.group) and wanted.statuses == {Status.BLOCKED}:
        query = "blocked_seqs_by_key"
    elif wanted.kind or wanted.queue or wanted.statuses != _EVERY_STATUS:
        query = "seqs_by_lane"
    else:
        query = "newest_seqs"
    return sql.column(query, **wanted.parameters, limit=limit, before=before or AFTER_EVERY_JOB)
