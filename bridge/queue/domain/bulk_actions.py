"""Retries or cancels the jobs that match some filters, a bounded number with each call."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from bridge.jobs.selection import BulkAction, BulkActionReply, BulkActionRequest, JobSelection
from bridge.jobs.wire import Status
from bridge.queue.domain import lifecycle, operations, validation
from bridge.queue.errors import ApiError
from bridge.queue.storage import filters
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.filters import JobFilter
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Transaction

_JOBS_PER_CALL = 5000
_APPLIES_TO = {"retry": operations.RETRIABLE, "cancel": operations.UNENDED}
_ONLY_BY_NAME = frozenset({Status.CANCELLED, Status.DISCARDED})  # someone chose not to run these
_WITHOUT_SLOT = frozenset({Status.SCHEDULED, Status.BLOCKED})


@dataclass(frozen=True)
class BulkPlan:
    action: BulkAction
    wanted: JobFilter
    left_alone: frozenset[Status]


class _BulkCursor(NamedTuple):
    end: int  # jobs from this `seq` on came after the first call
    stage: int = 0
    reached: int = 0  # the last `seq` that this stage has checked

    def __str__(self) -> str:
        return "-".join(map(str, self))


def filter_of(sent: JobSelection) -> JobFilter:
    statuses = filters.statuses_named(sent.status)
    correlation_id = sent.correlation_id and validation.storable(sent.correlation_id)
    others = sent.key, sent.group, sent.tenant, sent.parent_id
    return JobFilter(statuses, sent.kind, sent.queue, sent.batch_id, correlation_id, *others)


def plan(action: BulkAction, sent: BulkActionRequest) -> BulkPlan:
    given = filter_of(sent)
    if given == JobFilter() and not sent.all:
        raise ApiError(422, f'give a filter, or "all": true to {action} jobs of every kind and queue')
    possible = given.within(_APPLIES_TO[action])
    if not possible.statuses:
        raise ApiError(422, f"status: cannot {action} a job that is {sent.status}")
    left_alone = frozenset() if sent.status else possible.statuses & _ONLY_BY_NAME
    return BulkPlan(action, possible.within(possible.statuses - left_alone), left_alone)


def preview(sql: Sql, plan: BulkPlan) -> BulkActionReply:
    start = _BulkCursor(filters.next_seq(sql))
    jobs = filters.count_jobs(sql, replace(plan.wanted, statuses=plan.wanted.statuses | plan.left_alone))
    left_alone = {status: jobs.pop(status) for status in plan.left_alone if status in jobs}
    return BulkActionReply(jobs=jobs, left_alone=left_alone, next_cursor=str(start) if jobs else None)


def next_jobs(sql: Sql, plan: BulkPlan, cursor: str | None) -> tuple[list[int], str | None]:
    """Returns the jobs for one call, in the order in which to act on them, and the next call's cursor."""
    at = _BulkCursor(*map(int, cursor.split("-"))) if cursor else _BulkCursor(filters.next_seq(sql))
    if plan.action == "retry":
        found = filters.find_oldest_ended(sql, plan.wanted, _JOBS_PER_CALL, at.reached, at.end)
        return found.seqs, _after(at, found)
    seqs: list[int] = []
    # Jobs that hold no slot go first, because cancelling a holder would let a blocked job start.
    if at.stage == 0:
        found = filters.find_jobs(
            sql, plan.wanted.within(_WITHOUT_SLOT), _JOBS_PER_CALL, at.reached or at.end
        )
        if found.next_cursor:
            return found.seqs, _after(at, found)
        seqs, at = found.seqs, _BulkCursor(at.end, stage=1)
    found = filters.find_jobs(sql, plan.wanted, _JOBS_PER_CALL, at.reached or at.end)
    return list(dict.fromkeys(seqs + found.seqs)), _after(at, found)


def _after(at: _BulkCursor, found: filters.FoundJobs) -> str | None:
    return str(at._replace(reached=found.next_cursor)) if found.next_cursor else None


def apply(tx: Transaction, plan: BulkPlan, seqs: list[int], action: AuditedAction) -> Counter[Status]:
    """Acts on those of the jobs that still match once they are locked, and counts them by status."""
    jobs = {job.seq: job for job in tx.lock_jobs(seqs)}
    statuses = {seq: Status(status) for seq, _, status in filters.matching(tx.sql, list(jobs), plan.wanted)}
    act = operations.start_afresh if plan.action == "retry" else lifecycle.cancel
    for seq in sorted(statuses):
        act(tx, jobs[seq])
    action.record(tx, statuses)
    return Counter(statuses.values())
