"""The steps that follow every change to jobs, in the same transaction, so that no job is left stuck."""

from bridge.queue.domain import batches, lifecycle, rates, slots, waits
from bridge.queue.storage.transaction import Transaction


def apply_consequences(tx: Transaction, *, before_claims: bool = False) -> None:
    """Before claims, every pending job is written except those unblocked here, which may start at once."""
    waits.cancel_children(tx)
    batches.finish_those_done(tx)
    if before_claims:
        tx.jobs.flush_pending()
    lifecycle.unblock(tx)
    slots.forget_unused(tx)
    rates.plan_offers(tx)


def prepare_for_claims(tx: Transaction) -> None:
    apply_consequences(tx, before_claims=True)
    rates.offer(tx)
