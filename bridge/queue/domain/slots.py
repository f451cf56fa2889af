"""Applies the concurrency policy in a transaction: it keeps the slots' counts, and finds who is next."""

from collections import defaultdict
from operator import attrgetter

from bridge.jobs.policies import Concurrency
from bridge.queue.domain.policies import concurrency
from bridge.queue.storage.records import JobRow, Slot
from bridge.queue.storage.transaction import Transaction


def set_limit(tx: Transaction, slot_id: str, policy: Concurrency) -> None:
    """The latest submit's limit applies to the whole key."""
    slot = tx.slots.get(slot_id) or concurrency.new_slot(slot_id, policy)
    slot.limit = policy.limit
    tx.slots.save(slot)


def slot_of(tx: Transaction, job: JobRow) -> Slot:
    """The slot is new if the job is retried by hand after its key's last job has ended."""
    assert job.slot
    if slot := tx.slots.get(job.slot):
        return slot
    assert job.policy.concurrency
    return concurrency.new_slot(job.slot, job.policy.concurrency)


def recount(tx: Transaction, job: JobRow, before: str, after: str) -> None:
    """An empty status stands for a job that is not counted under this key."""
    slot = slot_of(tx, job)
    concurrency.count(slot, job, before, -1)
    concurrency.count(slot, job, after, 1)
    tx.slots.save(slot)


def release(tx: Transaction, slot_id: str, count: int) -> None:
    slot = tx.slots.get(slot_id)
    assert slot
    slot.held -= count
    tx.slots.save(slot)


def next_in_line(tx: Transaction) -> list[JobRow]:
    """The blocked jobs that this transaction has made room for, in the order in which they waited."""
    by_room = defaultdict(list)
    for slot in tx.slots.changed.values():
        if room := concurrency.room_to_unblock(slot):
            by_room[room].append(slot.id)
    if by_room:
        tx.jobs.flush_pending()
    jobs = tx.jobs.adopt(
        row for room, ids in by_room.items() for row in tx.sql.rows("first_blocked", slots=ids, room=room)
    )
    return sorted(jobs, key=attrgetter("turn", "seq"))


def forget_unused(tx: Transaction) -> None:
    tx.slots.delete([slot.id for slot in tx.slots.changed.values() if concurrency.is_unused(slot)])
