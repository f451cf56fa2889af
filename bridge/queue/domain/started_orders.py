"""Under `replace`, a job must not start once a job with its key and a later `job_order` has started.

Keys are not locked. If two claims race, the one with the earlier order cannot store it, and is run again.
"""

from bridge.queue.domain.policies.coalescing import sortable
from bridge.queue.storage.records import StartedOrder
from bridge.queue.storage.transaction import Transaction

SUPERSEDED = "superseded: a newer call with its coalescing key has already started"

_KEPT_SECONDS = 7 * 86_400


def is_superseded(tx: Transaction, key: str | None, job_order: str | None) -> bool:
    if not (key and job_order):
        return False
    tx.started_orders.load([key])
    started = tx.started_orders.get(key)
    return started is not None and sortable(job_order) < started.job_order


def note_start(tx: Transaction, key: str, job_order: str) -> None:
    tx.started_orders.save(StartedOrder(key, sortable(job_order), tx.now + _KEPT_SECONDS))
