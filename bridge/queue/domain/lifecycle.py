"""How a job moves from status to status, and what follows from each move."""

from bridge.jobs.status import ENDED, PENDING, Status
from bridge.jobs.wire import Outcome
from bridge.queue.domain import rates, slots, started_orders
from bridge.queue.domain.policies import concurrency
from bridge.queue.storage.records import JobRow, Success
from bridge.queue.storage.transaction import Transaction

CANCELLED = "cancelled"
EXPIRED = "expires: it expired before it began"
FINISHED_FIRST = "finished first: it was cancelled while it ran, but succeeded before it could be stopped"
CANCEL_WAITS = "cancelled: the cancel is waiting until its worker stops the job or its lease lapses"
CANNOT_INTERRUPT = (
    "cancelled: it cannot be interrupted, so it ends when its process has finished its other jobs"
)


def start_at(tx: Transaction, job: JobRow, run_at: float) -> Outcome:
    """Schedules the job, or makes it due now. Its policies may discard it instead."""
    job.run_at = run_at
    # A job with an ordered key takes its place at once, or a later one could pass it while it waits.
    if run_at <= tx.now or (job.ordered and not concurrency.holds(job, job.status)):
        return fall_due(tx, job)
    if discard_if_stale(tx, job):
        return "discarded"
    _schedule(tx, job)
    return "created"


def fall_due(tx: Transaction, job: JobRow) -> Outcome:
    if (job.policies or job.expires_at) and discard_if_stale(tx, job):
        return "discarded"
    placement: concurrency.Placement = "ready"
    if job.slot and not concurrency.holds(job, job.status):
        if job.sheddable and concurrency.room_to_unblock(slots.slot_of(tx, job)):
            unblock(tx)  # jobs that are already blocked get the free slots first
        placement = concurrency.place(slots.slot_of(tx, job), job)
    job.sheddable, job.reason = False, None
    if placement == "ready" and job.slot:
        _admit(tx, job)
    elif placement == "ready" or placement == "blocked":
        _move(tx, job, placement)
    else:
        _discard(tx, job, placement, concurrency.REASONS[placement])
        return placement
    return "created"


def discard_if_stale(tx: Transaction, job: JobRow) -> bool:
    """Discards a pending job that has expired or is superseded."""
    expired = job.expires_at is not None and job.expires_at <= tx.now
    if stale := expired or started_orders.is_superseded(tx, job.order_key, job.job_order):
        _discard(tx, job, "discarded", EXPIRED if expired else started_orders.SUPERSEDED)
    return stale


def _admit(tx: Transaction, job: JobRow) -> None:
    """The job has got its concurrency slot."""
    if job.run_at > tx.now and job.ordered:
        _schedule(tx, job)
    else:
        _move(tx, job, "ready")


def _schedule(tx: Transaction, job: JobRow) -> None:
    _move(tx, job, Status.SCHEDULED, due_at=job.run_at)
    tx.after_commit.next_due_in = min(tx.after_commit.next_due_in, job.run_at - tx.now)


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
    if job.ordered and job.status in PENDING:
        _move(tx, job, Status.BLOCKED)  # `unblock` then gives the key to its oldest job
    elif was_due:
        start_at(tx, job, job.run_at)


def retry(tx: Transaction, job: JobRow, delay: float = 0) -> None:
    retry_at(tx, job, tx.now + delay)


def retry_at(tx: Transaction, job: JobRow, run_at: float) -> None:
    """Queues another attempt. Unless its key is ordered, the job gives up its slot, and waits for one."""
    job.sheddable = False
    if not job.ordered:
        _move(tx, job, Status.SCHEDULED, due_at=tx.now)
    start_at(tx, job, run_at)


def wake(tx: Transaction, job: JobRow) -> None:
    """Makes a waiting job due now. It is blocked only if a deploy has changed its ordered key."""
    job.run_at, job.waits_for = tx.now, None
    tx.jobs.save(job)
    if job.status == Status.SCHEDULED:
        fall_due(tx, job)


def touch(tx: Transaction, job: JobRow) -> None:
    """Saves a locked job whose status stays. A claim or an offer may have skipped it meanwhile."""
    tx.jobs.save(job)
    tx.after_commit.ready.add((job.queue, job.kind))
    if job.rate_key:
        rates.job_changed(tx, job)


def put_back(tx: Transaction, job: JobRow) -> None:
    """For a job whose claim is undone. It keeps its slot and its turn."""
    _move(tx, job, Status.READY, keeps_turn=True)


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
        _admit(tx, job)


def _move(
    tx: Transaction, job: JobRow, status: str, due_at: float | None = None, *, keeps_turn: bool = False
) -> None:
    """Keeps all the counts right. Only claims and `succeed_together` change a status in another way."""
    before, ended = job.status, status in ENDED
    job.status, job.due_at, job.ended_at = status, due_at, tx.now if ended else None
    job.cancelled_at = None
    if ended:
        _note_end(tx, job)
    if job.waits_for and (ended or status == Status.READY or job.run_at <= tx.now):
        job.waits_for = None
        tx.done_waiting.add(job.seq)
    if before:
        tx.counts[before, job.queue, job.kind] -= 1
    if keeps_turn:
        tx.jobs.save(job)
    else:
        tx.jobs.line_up(job)
    tx.counts[status, job.queue, job.kind] += 1
    if job.slot:
        slots.recount(tx, job, before, status)
    if job.rate_key and Status.READY in (before, status):
        rates.job_changed(tx, job)
    if job.batch_id and (ended or not before or before in ENDED):
        _recount_batch(tx, job.batch_id, before, status)


def _note_end(tx: Transaction, job: JobRow) -> None:
    if job.awaited:
        tx.wake_causes.add(job.id)
    if job.status == Status.CANCELLED and job.attempt:
        tx.cancelled.append(job.id)
    job.coalesce_key = job.expires_at = job.awaited = None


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
