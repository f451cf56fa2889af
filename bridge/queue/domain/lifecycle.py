"""How a job moves from status to status, and what follows from each move."""

from bridge.jobs.wire import ENDED, Outcome, Status
from bridge.queue.domain import rates, slots, started_orders
from bridge.queue.domain.policies import concurrency
from bridge.queue.storage.records import JobRow, Success
from bridge.queue.storage.transaction import Transaction

CANCELLED = "cancelled"
FINISHED_FIRST = "finished first: it was cancelled while it ran, but succeeded before it could be stopped"
CANCEL_WAITS = "cancelled: the cancel is waiting until its worker stops the job or its lease lapses"
CANNOT_INTERRUPT = (
    "cancelled: it cannot be interrupted, so it ends when its process has finished its other jobs"
)


def start_at(tx: Transaction, job: JobRow, run_at: float) -> Outcome:
    """Schedules the job, or makes it due now. Its policies may discard it instead."""
    job.run_at = run_at
    if run_at <= tx.now:
        return fall_due(tx, job)
    if job.policies and discard_if_superseded(tx, job):
        return "discarded"
    _move(tx, job, Status.SCHEDULED, due_at=run_at)
    tx.after_commit.next_due_in = min(tx.after_commit.next_due_in, run_at - tx.now)
    return "created"


def fall_due(tx: Transaction, job: JobRow) -> Outcome:
    if job.policies and discard_if_superseded(tx, job):
        return "discarded"
    if job.slot and job.sheddable and concurrency.room_to_unblock(slots.slot_of(tx, job)):
        unblock(tx)  # jobs that are already blocked get the free slots first
    placement = concurrency.place(slots.slot_of(tx, job), job) if job.slot else "ready"
    job.sheddable, job.reason = False, None
    if placement == "ready" or placement == "blocked":
        _move(tx, job, placement)
        return "created"
    _discard(tx, job, placement, concurrency.REASONS[placement])
    return placement


def discard_if_superseded(tx: Transaction, job: JobRow) -> bool:
    if superseded := started_orders.is_superseded(tx, job.order_key, job.job_order):
        _discard(tx, job, "discarded", started_orders.SUPERSEDED)
    return superseded


def _discard(tx: Transaction, job: JobRow, outcome: Outcome, reason: str) -> None:
    job.reason = reason
    _move(tx, job, Status.DISCARDED)
    tx.outcomes[job.kind, outcome] += 1
    tx.log("job_shed", job_id=job.id, kind=job.kind, outcome=outcome, reason=reason)


def change_limits(
    tx: Transaction, job: JobRow, policies: str | None, slot: str | None, rate_key: str | None
) -> None:
    """A job that is due leaves its place in line under its old keys, and falls due under the new ones."""
    was_due = job.status in (Status.READY, Status.BLOCKED)
    if was_due:
        _move(tx, job, Status.SCHEDULED, due_at=tx.now)
    if job.slot:
        slots.recount(tx, job, job.status, "")
    job.policies, job.slot, job.rate_key = policies, slot, rate_key
    if job.slot:
        slots.recount(tx, job, "", job.status)
    if was_due:
        fall_due(tx, job)


def retry(tx: Transaction, job: JobRow, delay: float = 0) -> None:
    """Queues another attempt. The job gives up its concurrency slot and waits for one again."""
    job.sheddable = False
    _move(tx, job, Status.SCHEDULED, due_at=tx.now)
    start_at(tx, job, tx.now + delay)


def end(tx: Transaction, job: JobRow, status: Status, reason: str | None = None) -> None:
    job.reason = reason
    _move(tx, job, status)
    tx.outcomes[job.kind, status] += 1


def succeed_together(tx: Transaction, successes: list[Success]) -> int:
    """Does what `end` would do to each running job, without loading them. Returns how many it ended."""
    total, starts = 0, []
    for queue, kind, slot_id, batch_id, started_at, count in tx.succeed_jobs(successes):
        total += count
        starts.append(((kind, started_at), count))
        tx.counts["running", queue, kind] -= count
        tx.counts["succeeded", queue, kind] += count
        tx.outcomes[kind, "succeeded"] += count
        if slot_id:
            slots.release(tx, slot_id, count)
        if batch_id:
            _recount_batch(tx, batch_id, Status.RUNNING, Status.SUCCEEDED, count)
    if starts:
        tx.after_commit.durations.append((tx.now, starts))
    return total


def cancel(tx: Transaction, job: JobRow) -> None:
    """A running job keeps its slot until its worker reports or its lease lapses."""
    if job.status == Status.RUNNING:
        if not job.cancelled_at:
            job.cancelled_at, job.reason = tx.now, CANCEL_WAITS
            tx.jobs.save(job)
    else:
        end(tx, job, Status.CANCELLED, CANCELLED)


def unblock(tx: Transaction) -> None:
    for job in slots.next_in_line(tx):
        _move(tx, job, Status.READY)


def _move(tx: Transaction, job: JobRow, status: str, due_at: float | None = None) -> None:
    """Keeps all the counts right. Only claims and `succeed_together` change a status in another way."""
    before, ended = job.status, status in ENDED
    job.status, job.due_at, job.ended_at = status, due_at, tx.now if ended else None
    job.cancelled_at = None
    if ended:
        job.coalesce_key = None
    if before:
        tx.counts[before, job.queue, job.kind] -= 1
    tx.jobs.save(job)
    tx.counts[status, job.queue, job.kind] += 1
    if job.slot:
        slots.recount(tx, job, before, status)
    if job.rate_key and Status.READY in (before, status):
        rates.job_changed(tx, job)
    if job.batch_id and (ended or not before or before in ENDED):
        _recount_batch(tx, job.batch_id, before, status)


def _recount_batch(tx: Transaction, batch_id: str, before: str, after: str, count: int = 1) -> None:
    batch = tx.batches.get(batch_id)
    if batch is None or batch.ended_at is not None:
        return  # a finished batch keeps its counts when a member is retried by hand
    for status, change in ((before, -count), (after, count)):
        if status in (Status.SUCCEEDED, Status.DISCARDED):
            batch.completed += change
        elif status in (Status.FAILED, Status.CANCELLED):
            batch.failed += change
        elif status:
            batch.pending += change
    batch.active_at = tx.now
    tx.batches.save(batch)
