"""The routes that retry or cancel all the jobs that match some filters."""

from collections import Counter

from fastapi import APIRouter, Request

from bridge.audit import in_words
from bridge.jobs.selection import BulkAction, BulkActionReply, BulkActionRequest, JobSelection
from bridge.jobs.status import Status
from bridge.queue.api.access import operator_of
from bridge.queue.api.bodies import Service, read_json, takes
from bridge.queue.domain import bulk_actions, validation
from bridge.queue.storage import filters, selections
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import current_time

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_JOBS_PER_TRANSACTION = 250


@router.post("/retry", openapi_extra=takes(BulkActionRequest))
async def retry_jobs(service: Service, request: Request) -> BulkActionReply:
    """Retries the failed jobs that match, oldest first. Call again until `next_cursor` is null.

    Cancelled and discarded jobs are retried only if `status` names them.
    """
    return await _act(service.store, "retry", request)


@router.post("/cancel", openapi_extra=takes(BulkActionRequest))
async def cancel_jobs(service: Service, request: Request) -> BulkActionReply:
    """Cancels the pending and running jobs that match. Call again until `next_cursor` is null."""
    return await _act(service.store, "cancel", request)


async def _act(store: Store, action: BulkAction, request: Request) -> BulkActionReply:
    sent = await read_json(request, lambda body: validation.validate(BulkActionRequest, body))
    plan = bulk_actions.plan(action, sent)
    if sent.dry_run or not (cursor := sent.cursor):
        counted = await _choose(store, plan)
        if sent.dry_run or not (cursor := counted.next_cursor):
            return counted
    seqs, next_cursor = await store.read(bulk_actions.jobs_at, cursor)
    done, audited = Counter[Status](), _audited(action, sent, request)
    for start in range(0, len(seqs), _JOBS_PER_TRANSACTION):
        done += await store.write(
            bulk_actions.apply, plan, seqs[start : start + _JOBS_PER_TRANSACTION], audited
        )
    await store.write(selections.use_up, *bulk_actions.place_of(cursor))
    return BulkActionReply(jobs=done, left_alone={}, next_cursor=next_cursor)


async def _choose(store: Store, plan: bulk_actions.BulkPlan) -> BulkActionReply:
    """Counts the jobs that match, and stores which they are."""
    choice = bulk_actions.Choice(plan)
    before: int | None = filters.AFTER_EVERY_JOB
    while before:
        jobs, before = await store.read(filters.next_lot, choice.candidates, before)
        choice.add(jobs)
    selection, parts = selections.new_id(await store.read(current_time, store.clock)), choice.parts()
    for number, seqs in enumerate(parts):
        await store.write(selections.add, selection, number, seqs)
    return BulkActionReply(
        jobs=choice.counts(plan.wanted.statuses),
        left_alone=choice.counts(plan.left_alone),
        next_cursor=bulk_actions.cursor_at(selection, 0) if parts else None,
    )


def _audited(action: BulkAction, sent: BulkActionRequest, request: Request) -> AuditedAction:
    filters = {name: getattr(sent, name) for name in JobSelection.model_fields}
    private = in_words({name: filters.pop(name) for name in ("tenant", "key", "group")})
    subject = f"jobs with {words}" if (words := in_words(filters)) else "some jobs" if private else "all jobs"
    return AuditedAction(operator_of(request), action, subject, private)
