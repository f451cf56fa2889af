"""Schedules a job that must wait, and makes it due when a signal comes or a child ends.

Each thing that a job waits for is a `Wait`. It is stored under the lock of the signal's name or of the child,
after a last look, so the signal or the ending comes either before that look or after the commit.

A signal or an ending then stores one *wake*, however many jobs wait for it, and the timer wakes those jobs.
"""

from collections import defaultdict
from collections.abc import Iterable

from bridge import exact_json
from bridge.jobs.status import ENDED, Status
from bridge.queue.domain import lifecycle, signals
from bridge.queue.storage.reading import time_of
from bridge.queue.storage.records import JobRow, StepRow, Wait, seq_of
from bridge.queue.storage.transaction import Transaction

NEVER = 253_370_764_800.0  # the start of the year 9999, when a wait with no timeout falls due


class OpenWaits:
    """The waits of some attempts that are leaving their workers. It must be made before any job is locked."""

    def __init__(self, tx: Transaction, attempts: set[tuple[str, int]]) -> None:
        self._tx = tx
        self._of_job: dict[tuple[str, int], list[StepRow]] = defaultdict(list)
        steps = _open_steps(tx, {job_id for job_id, _ in attempts})
        steps = [step for step in steps if (step.job_id, step.attempt) in attempts]
        for step in steps:
            self._of_job[step.job_id, step.attempt].append(step)
        tx.lock_signals(name for step in steps for name in signals.names_of(step))
        self.children = [seq_of(step.child_id) for step in steps if step.child_id]  # for the caller to lock
        self._waits: list[tuple[str, int]] = []

    def has_any(self, job: JobRow) -> bool:
        return (job.id, job.attempt) in self._of_job

    def suspend(self, job: JobRow) -> None:
        tx, steps = self._tx, self._of_job[job.id, job.attempt]
        until = min(NEVER if step.until is None else step.until for step in steps)
        if until <= tx.now or any(map(self._is_over, steps)):
            return lifecycle.retry(tx, job)
        lifecycle.retry_at(tx, job, until)
        if job.status != Status.SCHEDULED:  # a newer call has superseded it
            return None
        names = list(dict.fromkeys(name for step in steps for name in signals.names_of(step)))
        children = {child.id: child for step in steps if (child := self._child_of(step))}
        for child in children.values():
            child.awaited = True
            lifecycle.touch(tx, child)
        waits_for = {
            "signals": names,
            "children": list(children),
            "until": time_of(until) if until < NEVER else None,
        }
        job.waits_for = exact_json.dumps(waits_for).decode()
        self._waits += [(cause, job.seq) for cause in (*map(signals.cause_of, names), *children)]
        return None

    def store(self) -> None:
        """At once, since a child may yet end in this transaction, and its wake must find them."""
        if sql := self._waits and self._tx.sql:
            numbered = zip(self._waits, sql.new_seqs(len(self._waits)), strict=True)
            sql.write("insert_waits", [Wait(cause, since, seq) for (cause, seq), since in numbered])
            sql.send()

    def _is_over(self, step: StepRow) -> bool:
        if step.child_id:
            return not (child := self._child_of(step)) or child.status in ENDED
        return bool(step.signals and signals.next_for(self._tx, step))

    def _child_of(self, step: StepRow) -> JobRow | None:
        return self._tx.jobs.get(seq_of(step.child_id)) if step.child_id else None


def wake(tx: Transaction, seqs: list[int]) -> None:
    """The caller has locked these jobs, which `woken_jobs` gave."""
    for seq in seqs:
        if (job := tx.jobs.get(seq)) and job.waits_for:
            lifecycle.wake(tx, job)
    tx.done_waiting.update(seqs)
    tx.forget_waits()
    tx.sql.run("prune_wakes")


def cancel_children(tx: Transaction) -> None:
    """A cancelled job takes along the children that it was waiting for, unless another call wants them."""
    while parents := tx.cancelled:
        tx.cancelled = []
        if seqs := [seq_of(step.child_id) for step in _open_steps(tx, parents) if step.child_id]:
            children = [child for child in tx.lock_jobs(seqs) if child.status not in ENDED]
            tx.forget_waits()
            unshared = set(tx.sql.column("unshared_children", seqs=seqs, parents=parents))
            for child in children:
                if child.seq in unshared:
                    lifecycle.cancel(tx, child)
                else:
                    lifecycle.touch(tx, child)


def _open_steps(tx: Transaction, job_ids: Iterable[str]) -> list[StepRow]:
    return [StepRow(*row) for row in tx.sql.rows("open_steps", ids=ids)] if (ids := list(job_ids)) else []
