"""The route by which a job publishes a message."""

from fastapi import APIRouter, Request, Response

from bridge.jobs import wire
from bridge.jobs.messages import PublishRequest
from bridge.queue.api.bodies import queue_of, read_json, reply, takes
from bridge.queue.api.submitting import TRACE_HEADERS, header_trace, submitted
from bridge.queue.domain import messages, validation
from bridge.queue.errors import ApiError

router = APIRouter(prefix="/v1", tags=["Workers"])


@router.post(
    "/messages",
    status_code=202,
    response_model=wire.Submitted,
    openapi_extra=takes(PublishRequest, *TRACE_HEADERS),
)
async def publish(request: Request) -> Response:
    """Stores a message for a bridge to send. It is a job of the queue `sbridge.messages`."""
    queue, trace = await queue_of(request), header_trace(request)
    call = await read_json(
        request, lambda body: messages.prepare(validation.validate(PublishRequest, body), trace)
    )
    [answer] = await queue.submit([call])
    if isinstance(answer, ApiError):
        raise answer
    return reply(submitted(answer), 202)
