"""A batch finishes once it is closed and nothing is pending.

Joining, ending a member and closing all hold the batch's lock, and whichever leaves it done also finishes
it and queues its callbacks. So that happens exactly once, and no job slips in after it.
"""

import os
from dataclasses import dataclass

import orjson

from bridge.jobs.wire import MAX_JOBS, BatchRequest, JobRequest
from bridge.queue import calls, idempotency, payloads, submit
from bridge.queue.calls import Call, Definitions
from bridge.queue.idempotency import NO_FINGERPRINT, Fingerprint
from bridge.queue.reading import batch_view
from bridge.queue.refusal import Refusal
from bridge.queue.storage.records import Batch, digest
from bridge.queue.storage.transaction import Transaction

_EVENTS = ("on_success", "on_failure", "on_finish")
_LONGEST_METADATA = 65_536
_IDLE_SECONDS = 86_400


@dataclass(slots=True)
class NewBatch:
    id: str
    open: bool
    members: list[Call]
    callbacks: str
    metadata: str
    receipt_id: str | None
    fingerprint: Fingerprint


def prepare(request: BatchRequest, definitions: Definitions, now: float) -> NewBatch:
    batch_id = f"{int(now * 1e6):014x}{os.urandom(10).hex()}"
    events = {event: job for event in _EVENTS if (job := getattr(request, event))}
    members = [_prepare_job(f"jobs.{n}", job, definitions, batch_id) for n, job in enumerate(request.jobs)]
    callbacks = {}
    for event, job in events.items():
        call = _prepare_job(event, job, definitions, None)
        options = call.request.model_copy(update={"args": {}, "correlation_id": call.correlation_id})
        callbacks[event] = (options.model_dump_json(), call.args)
    metadata = payloads.encode(request.metadata, "metadata")
    if len(metadata) > _LONGEST_METADATA:
        raise Refusal(422, f"metadata: longer than {_LONGEST_METADATA:,} characters")
    receipt_id, fingerprint = None, NO_FINGERPRINT
    if request.idempotency_key:
        receipt_id = digest("batch", request.idempotency_key)
        jobs = map(calls.fingerprint, [*request.jobs, *events.values()])
        rounded = digest(str(request.open), payloads.canonical(request.metadata).decode(), *events, *jobs)
        args = [job.args for job in (*request.jobs, *events.values())]
        fingerprint = Fingerprint(rounded, payloads.exact_digest([request.metadata, *args]))
    stored = orjson.dumps(callbacks).decode()
    return NewBatch(batch_id, request.open, members, stored, metadata, receipt_id, fingerprint)


def _prepare_job(field: str, job: JobRequest, definitions: Definitions, batch_id: str | None) -> Call:
    try:
        if job.batch_id:
            raise Refusal(422, "batch_id: a batch's own jobs and callbacks cannot join another")
        return calls.prepare(job.model_copy(update={"batch_id": batch_id}), definitions)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{field}.{refusal}") from None


def create(tx: Transaction, new: NewBatch) -> str:
    """All or nothing. Gives the batch's id."""
    tx.lock({new.receipt_id, *submit.names_to_lock(new.members)})
    tx.receipts.load([new.receipt_id])
    if receipt := idempotency.recall(tx, new.receipt_id, new.fingerprint):
        return receipt.subject
    idempotency.remember(tx, new.receipt_id, new.fingerprint, new.id)
    tx.batches.save(Batch(new.id, "open" if new.open else "running", tx.now, tx.now))
    tx.sql.insert(
        "queue_batch_details", ("id", "metadata", "callbacks"), [(new.id, new.metadata, new.callbacks)]
    )
    for number, answer in enumerate(submit.submit(tx, new.members)):
        if isinstance(answer, Refusal):
            raise Refusal(answer.code, f"jobs.{number}.{answer}")
    return new.id


def close(tx: Transaction, batch_id: str) -> None:
    batch = _lock(tx, batch_id)
    if batch.status == "open":
        _close(tx, batch)


def doom(tx: Transaction, batch_id: str) -> None:
    """The first step of cancelling: no job can join, and it fails when the last member has ended."""
    batch = _lock(tx, batch_id)
    if batch.ended_at is not None:
        raise Refusal(409, "the batch has finished")
    _close(tx, batch, "cancelled")


def expire_idle(tx: Transaction, now: float) -> bool:
    """Fail open batches in which nothing has been pending for a day. True if there may be more."""
    select = """SELECT id FROM queue_batches WHERE status = 'open' AND pending = 0 AND active_at <= :since
        LIMIT :limit"""
    ids = tx.sql.column(select, since=now - _IDLE_SECONDS, limit=MAX_JOBS)
    tx.lock(ids)
    tx.batches.load(ids)
    for batch in map(tx.batches.get, ids):
        if batch and batch.status == "open" and batch.active_at <= now - _IDLE_SECONDS:
            _close(tx, batch, "expired")
            tx.log("batch_expired", batch_id=batch.id)
    return len(ids) == MAX_JOBS


def finish_those_done(tx: Transaction) -> None:
    done = {b.id: b for b in tx.batches.changed.values() if b.status == "running" and not b.pending}
    if not done:
        return
    select = "SELECT id, metadata, callbacks FROM queue_batch_details WHERE id IN texts(:ids)"
    due: list[tuple[Call, str]] = []
    for batch_id, metadata, callbacks in tx.sql.rows(select, ids=list(done)):
        batch = done[batch_id]
        batch.status, batch.ended_at = "failed" if batch.failed or batch.reason else "succeeded", tx.now
        for event, (request, args) in orjson.loads(callbacks).items():
            if event != ("on_success" if batch.status == "failed" else "on_failure"):
                view = orjson.dumps(batch_view(batch, metadata), option=orjson.OPT_UTC_Z).decode()
                due.append((calls.assemble(JobRequest.model_validate_json(request), args), view))
    if due:
        tx.lock(call.slot for call, _ in due)
        tx.slots.load(call.slot for call, _ in due)
        tx.jobs.reserve(len(due))
    for call, view in due:
        submit.create(tx, call, callback_of=view)


def _lock(tx: Transaction, batch_id: str) -> Batch:
    tx.lock([batch_id])
    tx.batches.load([batch_id])
    if batch := tx.batches.get(batch_id):
        return batch
    raise Refusal(404, "no such batch")


def _close(tx: Transaction, batch: Batch, reason: str | None = None) -> None:
    batch.status, batch.reason = "running", reason
    tx.batches.save(batch)
