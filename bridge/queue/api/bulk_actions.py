"""The routes that retry or cancel all the jobs that match some filters."""

from collections import Counter

from fastapi import APIRouter, Request

from bridge.audit import in_words
from bridge.jobs.selection import BulkAction, BulkActionReply, BulkActionRequest, JobSelection
from bridge.jobs.wire import Status
from bridge.queue.api.access import operator_of
from bridge.queue.api.bodies import Service, read_json, takes
from bridge.queue.domain import bulk_actions, validation
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.store import Store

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
    if sent.dry_run:
        return await store.read(bulk_actions.preview, plan)
    seqs, next_cursor = await store.read(bulk_actions.next_jobs, plan, sent.cursor)
    done, audited = Counter[Status](), _audited(action, sent, request)
    for start in range(0, len(seqs), _JOBS_PER_TRANSACTION):
        done += await store.write(
            bulk_actions.apply, plan, seqs[start : start + _JOBS_PER_TRANSACTION], audited
        )
    return BulkActionReply(jobs=done, left_alone={}, next_cursor=next_cursor)


def _audited(action: BulkAction, sent: BulkActionRequest, request: Request) -> AuditedAction:
    filters = {name: getattr(sent, name) for name in JobSelection.model_fields}
    private = in_words({name: filters.pop(name) for name in ("tenant", "key", "group")})
    subject = f"jobs with {words}" if (words := in_words(filters)) else "some jobs" if private else "all jobs"
    return AuditedAction(operator_of(request), action, subject, private)
