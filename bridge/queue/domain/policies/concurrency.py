"""At most `limit` jobs per (`group`, `key`) are ready or running. The rest are blocked or discarded.

A `Slot` counts its key's jobs. The counts change only with a job's status, under the key's lock,
so a slot has no timer and cannot be freed twice.
"""

from collections import defaultdict
from typing import Literal

from bridge.jobs.policies import Concurrency
from bridge.jobs.wire import Status
from bridge.queue.storage import queries
from bridge.queue.storage.records import JobRow, Slot, digest
from bridge.queue.storage.transaction import Transaction

Placement = Literal["ready", "blocked", "discarded", "dropped"]

REASONS = {
    "discarded": "on_conflict: its concurrency key was at its limit",
    "dropped": "max_blocked: its concurrency key had no room for another blocked job",
}


def slot_id(policy: Concurrency | None) -> str | None:
    return digest("slot", str(policy.group), str(policy.key)) if policy else None


def set_limit(tx: Transaction, slot_id: str, policy: Concurrency) -> None:
    """The latest submit's limit applies to the whole key."""
    slot = tx.slots.get(slot_id) or _new_slot(slot_id, policy)
    slot.limit = policy.limit
    tx.slots.save(slot)


def place(tx: Transaction, job: JobRow) -> Placement:
    """Decides whether a job that has fallen due is ready, blocked, discarded or dropped."""
    slot = _slot_of(tx, job)
    if slot.held < slot.limit and not slot.blocked:
        return "ready"
    if job.sheddable and (policy := job.policy.concurrency):
        if policy.on_conflict == "discard":
            return "discarded"
        if policy.max_blocked is not None and slot.blocked >= policy.max_blocked:
            return "dropped"
    return "blocked"


def recount(tx: Transaction, job: JobRow, before: str) -> None:
    slot = _slot_of(tx, job)
    for status, change in ((before, -1), (job.status, 1)):
        if status in (Status.READY, Status.RUNNING):
            slot.held += change
        elif status == Status.BLOCKED:
            slot.blocked += change
        elif status == Status.SCHEDULED:
            slot.scheduled += change
    tx.slots.save(slot)


def move_scheduled(tx: Transaction, job: JobRow, slot_id: str) -> None:
    """Count a scheduled job under another key."""
    if job.slot:
        old = _slot_of(tx, job)
        old.scheduled -= 1
        tx.slots.save(old)
    job.slot = slot_id
    recount(tx, job, "")


def can_unblock(tx: Transaction, job: JobRow) -> bool:
    slot = _slot_of(tx, job)
    return slot.blocked > 0 and slot.held < slot.limit


def next_in_line(tx: Transaction) -> list[JobRow]:
    """The blocked jobs that this transaction has made room for."""
    by_room = defaultdict(list)
    for slot in tx.slots.changed.values():
        if (room := min(slot.limit - slot.held, slot.blocked)) > 0:
            by_room[room].append(slot.id)
    if by_room:
        tx.before_reading(Status.BLOCKED)
    return [
        job
        for room, slots in by_room.items()
        for job in tx.jobs.select(queries.LOCK_FIRST_BLOCKED, slots=slots, room=room)
    ]


def forget_unused(tx: Transaction) -> None:
    tx.slots.delete([s.id for s in tx.slots.changed.values() if not (s.held or s.blocked or s.scheduled)])


def _slot_of(tx: Transaction, job: JobRow) -> Slot:
    """The slot is new if the job is retried by hand after its key's last job has ended."""
    assert job.slot
    return tx.slots.get(job.slot) or _new_slot(job.slot, job.policy.concurrency)


def _new_slot(slot_id: str, policy: Concurrency | None) -> Slot:
    assert policy
    return Slot(slot_id, str(policy.group), str(policy.key), policy.limit)
