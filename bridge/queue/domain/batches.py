"""A batch finishes once it is closed and none of its jobs is pending.

Adding a job, ending a job and closing the batch all hold the batch's lock. The step that leaves it done
also finishes it and queues its callbacks, so that happens exactly once and no job can join afterwards.
"""

import os
from dataclasses import dataclass

from bridge import exact_json
from bridge.jobs.wire import MAX_JOBS, BatchRequest, ErrorCode, JobRequest
from bridge.queue.domain import idempotency, payloads, submit, validation
from bridge.queue.domain.idempotency import RequestKey
from bridge.queue.domain.validation import Definitions, PreparedCall
from bridge.queue.errors import ApiError
from bridge.queue.storage.reading import batch_view
from bridge.queue.storage.records import BatchRow, CallbackRow, digest
from bridge.queue.storage.transaction import Transaction
from bridge.tracing.trace_context import TraceContext

_EVENTS = ("on_success", "on_failure", "on_finish")
_LONGEST_METADATA = 65_536
_IDLE_SECONDS = 86_400


@dataclass(slots=True)
class NewBatch:
    id: str
    open: bool
    members: list[PreparedCall]
    callbacks: dict[str, PreparedCall]  # by event
    metadata: str
    key: RequestKey

    @property
    def calls_by_field(self) -> dict[str, PreparedCall]:
        return {f"jobs.{number}": call for number, call in enumerate(self.members)} | self.callbacks


def prepare(request: BatchRequest, definitions: Definitions, now: float, trace: TraceContext) -> NewBatch:
    batch_id = f"{int(now * 1e6):014x}{os.urandom(10).hex()}"
    events = {event: job for event in _EVENTS if (job := getattr(request, event))}
    members = [
        _prepare_job(f"jobs.{n}", job, definitions, batch_id, trace) for n, job in enumerate(request.jobs)
    ]
    callbacks = {event: _prepare_job(event, job, definitions, None, trace) for event, job in events.items()}
    metadata = payloads.encode(request.metadata, "metadata")
    if len(metadata) > _LONGEST_METADATA:
        raise ApiError(422, f"metadata: longer than {_LONGEST_METADATA:,} characters")
    key = RequestKey()
    if request.idempotency_key:
        jobs = map(validation.fingerprint, [*request.jobs, *events.values()])
        rounded = digest(str(request.open), payloads.canonical(request.metadata).decode(), *events, *jobs)
        args = [job.args for job in (*request.jobs, *events.values())]
        exact = payloads.exact_digest([request.metadata, *args])
        key = RequestKey((digest("batch", request.idempotency_key),), rounded, exact)
    return NewBatch(batch_id, request.open, members, callbacks, metadata, key)


def _prepare_job(
    field: str, job: JobRequest, definitions: Definitions, batch_id: str | None, trace: TraceContext
) -> PreparedCall:
    try:
        if job.batch_id:
            raise ApiError(422, "batch_id: a batch's own jobs and callbacks cannot join another")
        return validation.prepare(job.model_copy(update={"batch_id": batch_id}), definitions, trace)
    except ApiError as refusal:
        raise refusal.inside(field) from None


def create(tx: Transaction, new: NewBatch) -> str:
    """Creates the batch with all its jobs, or raises. Returns the batch's id."""
    tx.lock(submit.names_to_lock(new.members))
    tx.receipts.load(new.key.receipt_ids)
    if receipt := idempotency.recall(tx, new.key):
        return receipt.subject
    idempotency.remember(tx, new.key, new.id, None, None)
    tx.batches.save(BatchRow(new.id, "open" if new.open else "running", tx.now, tx.now))
    callbacks = exact_json.dumps({event: _stored(call) for event, call in new.callbacks.items()}).decode()
    tx.sql.run("insert_batch_details", id=new.id, metadata=new.metadata, callbacks=callbacks)
    for number, answer in enumerate(submit.submit(tx, new.members)):
        if isinstance(answer, ApiError):
            raise answer.inside(f"jobs.{number}")
    return new.id


def _stored(callback: PreparedCall) -> tuple[str, str, str | None]:
    cleaned = {"args": {}, "correlation_id": callback.correlation_id, **callback.trace._asdict()}
    return callback.request.model_copy(update=cleaned).model_dump_json(), callback.args, callback.declaration


def close(tx: Transaction, batch_id: str) -> None:
    batch = _lock(tx, batch_id)
    if batch.status == "open":
        _close(tx, batch)


def begin_cancelling(tx: Transaction, batch_id: str) -> None:
    """Closes the batch to new jobs, and marks it to fail when its last job has ended."""
    batch = _lock(tx, batch_id)
    if batch.ended_at is not None:
        raise ApiError(409, "the batch has finished", ErrorCode.BATCH_CLOSED)
    _close(tx, batch, "cancelled")


def expire_idle(tx: Transaction, now: float) -> bool:
    """Fails open batches that have had no pending job for a day. Returns True if there may be more."""
    ids = tx.sql.column("idle_batches", since=now - _IDLE_SECONDS, limit=MAX_JOBS)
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
    due: list[tuple[PreparedCall, str, str]] = []
    for batch_id, metadata, callbacks in tx.sql.rows("batch_details", ids=list(done)):
        batch = done[batch_id]
        batch.status, batch.ended_at = "failed" if batch.failed or batch.reason else "succeeded", tx.now
        for event, (request, args, *declaration) in exact_json.loads(callbacks).items():
            if event != ("on_success" if batch.status == "failed" else "on_failure"):
                view = exact_json.dumps(batch_view(batch, metadata)).decode()
                call = validation.assemble(JobRequest.model_validate_json(request), args)
                call.declaration = next(iter(declaration), None)  # revision 5 stored none
                due.append((call, batch_id, view))
    if due:
        tx.lock(call.slot for call, _, _ in due)
        tx.slots.load(call.slot for call, _, _ in due)
        tx.jobs.reserve(len(due))
    for call, batch_id, view in due:
        callback, _ = submit.create(tx, call, callback_of=view)
        tx.callbacks.append(CallbackRow(callback.seq, batch_id))


def _lock(tx: Transaction, batch_id: str) -> BatchRow:
    tx.lock([batch_id])
    tx.batches.load([batch_id])
    if batch := tx.batches.get(batch_id):
        return batch
    raise ApiError(404, "no such batch", ErrorCode.BATCH_NOT_FOUND)


def _close(tx: Transaction, batch: BatchRow, reason: str | None = None) -> None:
    batch.status, batch.reason = "running", reason
    tx.batches.save(batch)
