"""Calls with the same kind, batch and `key` join one pending job, which is called the key's holder.

A unique index allows only one holder. It gives the key up for good when it starts, ends or is full,
so a retry neither holds nor frees a key.
"""

import math

from bridge.jobs.policies import Coalesce
from bridge.jobs.wire import MAX_REQUEST_BYTES, JobRequest
from bridge.queue.storage.records import JobRow, coalescing_key


def key_id(request: JobRequest) -> str | None:
    return coalescing_key(request.kind, request.batch_id, request.coalesce) if request.coalesce else None


def sortable(job_order: str) -> str:
    return "".join(part.zfill(20) for part in job_order.split("-"))


def begin(job: JobRow, policy: Coalesce, key: str | None) -> None:
    """Make a new job the holder of `key`."""
    job.coalesce_key = key
    job.run_at = start_time(job, policy, job.created_at)
    if policy.mode == "collect":
        _count_call(job, policy)


def takes(holder: JobRow, policy: Coalesce, args: str, same_keys: bool) -> bool:
    """Returns whether the holder can take this call. If it cannot, it gives up its key.

    Collected calls all run in one job, so they must have its concurrency and rate limit keys.
    """
    if _collects(holder, policy) and (not same_keys or holder.size + len(args) > MAX_REQUEST_BYTES):
        holder.coalesce_key = None
    return holder.coalesce_key is not None


def absorb(holder: JobRow, policy: Coalesce, args: str, job_order: str | None) -> bool:
    """Adds the call to the holder. Returns True if its arguments replace the holder's."""
    if _collects(holder, policy):
        holder.later_calls = f"{holder.later_calls or ''},{args}"
        holder.size += len(args)
        holder.collected = holder.collected or 1
        _count_call(holder, policy)
    elif policy.mode == "replace" and not _older(job_order, holder.job_order):
        # A call without an order keeps the holder's, or an older one could replace it afterwards.
        holder.args, holder.size, holder.job_order = args, len(args), job_order or holder.job_order
        return True
    return False


def start_time(holder: JobRow, policy: Coalesce, now: float) -> float:
    """Returns when the holder is due after a call at `now`. Debouncing never makes that earlier."""
    if not policy.debounce:
        return holder.run_at
    latest = math.inf if policy.max_wait is None else holder.created_at + policy.max_wait
    return max(holder.run_at, min(now + policy.debounce, latest))


def _collects(holder: JobRow, policy: Coalesce) -> bool:
    """If the holder or the call has the mode `collect`, no call's arguments are thrown away."""
    return holder.collected > 0 or policy.mode == "collect"


def _count_call(holder: JobRow, policy: Coalesce) -> None:
    holder.collected += 1
    if holder.collected >= policy.max_calls:
        holder.coalesce_key = None


def _older(order: str | None, than: str | None) -> bool:
    return order is not None and than is not None and sortable(order) < sortable(than)
