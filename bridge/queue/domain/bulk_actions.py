"""Retries or cancels the jobs that match some filters. The first call chooses them all."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from bridge.jobs.selection import BulkAction, BulkActionRequest, JobSelection
from bridge.jobs.status import PENDING, Status
from bridge.queue.domain import lifecycle, operations, validation
from bridge.queue.errors import ApiError
from bridge.queue.storage import filters, selections
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.filters import JobFilter
from bridge.queue.storage.sql import Row, Sql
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


class Choice:
    """The jobs that match a plan. They are added newest first."""

    def __init__(self, plan: BulkPlan) -> None:
        self.candidates = replace(plan.wanted, statuses=plan.wanted.statuses | plan.left_alone)
        self._plan, self._counts = plan, Counter[str]()
        self._without_slot, self._others = array("q"), array("q")

    def add(self, jobs: Sequence[Row]) -> None:
        others = self._plan.wanted.statuses - _WITHOUT_SLOT
        self._counts.update(map(itemgetter(1), jobs))
        self._without_slot.extend([seq for seq, status in jobs if status in _WITHOUT_SLOT])
        self._others.extend([seq for seq, status in jobs if status in others])

    def counts(self, statuses: frozenset[Status]) -> dict[Status, int]:
        return {Status(status): count for status, count in self._counts.items() if status in statuses}

    def parts(self) -> list[Sequence[int]]:
        """Jobs that hold no slot are cancelled first, since cancelling a holder lets a blocked job start."""
        seqs = self._others[::-1] if self._plan.action == "retry" else self._without_slot + self._others
        return [seqs[at : at + _JOBS_PER_CALL] for at in range(0, len(seqs), _JOBS_PER_CALL)]


def filter_of(sent: JobSelection) -> JobFilter:
    statuses = filters.statuses_named(sent.status)
    correlation_id = sent.correlation_id and validation.storable(sent.correlation_id)
    key = sent.key or ("" if sent.empty_key else None)
    others = key, sent.group, sent.tenant, sent.parent_id, sent.error_type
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


def cursor_at(selection: int, part: int) -> str:
    """Clients of 0.2.0 take only a cursor of this shape."""
    return f"{selection}-0-{part}"


def place_of(cursor: str) -> tuple[int, int]:
    selection, _, part = map(int, cursor.split("-"))
    return selection, part


def jobs_at(sql: Sql, cursor: str) -> tuple[list[int], str | None]:
    """The jobs for one call, and the next call's cursor."""
    selection, part = place_of(cursor)
    if part >= 2**31 - 1 or not (found := selections.read(sql, selection, part)):
        raise ApiError(422, "cursor: it is unknown or over a day old; count the jobs again")
    return found[0], cursor_at(selection, part + 1) if found[1] else None


def apply(tx: Transaction, plan: BulkPlan, seqs: Sequence[int], action: AuditedAction) -> Counter[Status]:
    """Acts on those of the jobs that still match once they are locked, and counts them by status.

    A job that has only moved to another place in line is still cancelled.
    """
    jobs = {job.seq: job for job in tx.lock_jobs(list(seqs))}
    wanted = replace(plan.wanted, statuses=plan.wanted.statuses | (PENDING & _APPLIES_TO[plan.action]))
    statuses = {seq: Status(status) for seq, _, status in filters.matching(tx.sql, list(jobs), wanted)}
    act = operations.start_afresh if plan.action == "retry" else lifecycle.cancel
    for seq in sorted(statuses):
        act(tx, jobs[seq])
    action.record(tx, statuses)
    return Counter(statuses.values())
