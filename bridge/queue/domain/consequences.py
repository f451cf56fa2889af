"""The steps that follow every change to jobs, in the same transaction, so that no job is left stuck."""

from bridge.queue.domain import batches, lifecycle
from bridge.queue.domain.policies import concurrency, rate_limit
from bridge.queue.storage.transaction import Transaction


def apply_consequences(tx: Transaction) -> None:
    batches.finish_those_done(tx)
    lifecycle.unblock(tx)
    concurrency.forget_unused(tx)
    rate_limit.plan_offers(tx)
