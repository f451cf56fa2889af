"""At most `limit` jobs per (`group`, `key`) are ready or running. The rest are blocked or discarded.

A job with an ordered key also holds it while it is scheduled.

A `Slot` counts its key's jobs. The counts change only with a job's status, under the key's lock,
so a slot has no timer and cannot be freed twice.
"""

from typing import Literal

from bridge.jobs.policies import Concurrency
from bridge.queue.storage.records import JobRow, Slot, digest

Placement = Literal["ready", "blocked", "discarded", "dropped"]

REASONS = {
    "discarded": "on_conflict: its concurrency key was at its limit",
    "dropped": "max_blocked: its concurrency key had no room for another blocked job",
}


def slot_id(policy: Concurrency | None) -> str | None:
    return digest("slot", str(policy.group), str(policy.key)) if policy else None


def new_slot(slot_id: str, policy: Concurrency) -> Slot:
    return Slot(slot_id, str(policy.group), str(policy.key), policy.limit)


def place(slot: Slot, job: JobRow) -> Placement:
    """Decides whether a job that has fallen due is ready, blocked, discarded or dropped."""
    if slot.held < slot.limit and not slot.blocked:
        return "ready"
    if job.sheddable and (policy := job.policy.concurrency):
        if policy.on_conflict == "discard":
            return "discarded"
        if policy.max_blocked is not None and slot.blocked >= policy.max_blocked:
            return "dropped"
    return "blocked"


def holds(job: JobRow, status: str) -> bool:
    return status in ("ready", "running") or (status == "scheduled" and bool(job.ordered))


def count(slot: Slot, job: JobRow, status: str, change: int) -> None:
    if holds(job, status):
        slot.held += change
    elif status == "blocked":
        slot.blocked += change
    elif status == "scheduled":
        slot.scheduled += change


def room_to_unblock(slot: Slot) -> int:
    return max(min(slot.limit - slot.held, slot.blocked), 0)


def is_unused(slot: Slot) -> bool:
    return not (slot.held or slot.blocked or slot.scheduled)
