"""The routes of batches."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from bridge.jobs import wire
from bridge.queue.api.access import operator_of
from bridge.queue.api.bodies import Service, read_json, reply, takes
from bridge.queue.api.jobs import JobCursor, Listing
from bridge.queue.api.submitting import TRACE_HEADERS, header_fields, header_trace, with_fields
from bridge.queue.domain import batches, validation
from bridge.queue.storage import reading
from bridge.tracing.trace_context import TraceContext

router = APIRouter(prefix="/v1/batches", tags=["Batches"])


class _BatchListing(Listing):
    status: wire.BatchStatus | None = None
    cursor: wire.Id | None = None


class _ResultListing(Listing):
    cursor: JobCursor | None = None


@router.post(
    "",
    status_code=202,
    response_model=wire.Batch,
    openapi_extra=takes(wire.BatchRequest, "Idempotency-Key", *TRACE_HEADERS),
)
async def create_batch(service: Service, request: Request) -> Response:
    """Creates the batch with all its jobs, or creates nothing."""
    fields = {name: value for name, value in header_fields(request).items() if name == "idempotency_key"}

    def prepare(body: Any, trace: TraceContext) -> batches.NewBatch:
        sent = validation.validate(wire.BatchRequest, with_fields(body, fields))
        return batches.prepare(sent, service.definitions, time.time(), trace)

    async def create(trace: TraceContext) -> str:
        new = await read_json(request, lambda body: prepare(body, trace))
        await request.scope["charge"].admit(service.store, [new.key])
        calls = new.calls_by_field
        for number, refusal in (await service.checker.complete(list(calls.values()))).items():
            raise refusal.inside(list(calls)[number])
        if (batch_id := await service.store.write(batches.create, new)) != new.id:
            request.scope["charge"].refund()
        return batch_id

    trace = header_trace(request)
    batch_id = await (service.spans.around_batch(trace, create) if service.spans else create(trace))
    return reply(await service.store.read(reading.get_batch, batch_id), 202)


@router.get("", response_model=wire.BatchPage)
async def list_batches(service: Service, query: Annotated[_BatchListing, Query()]) -> Response:
    """Lists batches, newest first."""
    return reply(await service.store.read(reading.list_batches, query.status, query.limit, query.cursor))


@router.get("/{batch_id}", response_model=wire.Batch)
async def read_batch(service: Service, batch_id: wire.Id) -> Response:
    """Reads a batch and its counts."""
    return reply(await service.store.read(reading.get_batch, batch_id))


@router.get("/{batch_id}/results", response_model=wire.ResultPage)
async def list_results(
    service: Service, batch_id: wire.Id, query: Annotated[_ResultListing, Query()]
) -> Response:
    """Lists the batch's jobs with their results, in the order in which they joined it."""
    return reply(await service.store.read(reading.list_results, batch_id, query.limit, query.cursor))


@router.post("/{batch_id}/close", response_model=wire.Batch)
async def close_batch(service: Service, batch_id: wire.Id) -> Response:
    """Lets the batch finish once none of its jobs is pending. Closing it again is harmless."""
    await service.store.write(batches.close, batch_id)
    return reply(await service.store.read(reading.get_batch, batch_id))


@router.post("/{batch_id}/cancel", response_model=wire.Batch)
async def cancel_batch(service: Service, request: Request, batch_id: wire.Id) -> Response:
    """Cancels the batch's jobs. When the last running one has stopped, it fails and queues its callbacks."""
    await service.cancel_batch(batch_id, operator_of(request))
    return reply(await service.store.read(reading.get_batch, batch_id))
