"""The route by which workers report on their jobs and claim more."""

from fastapi import APIRouter, Request, Response

from bridge.jobs import wire
from bridge.queue.api.bodies import queue_of, read_json, reply, takes
from bridge.queue.domain import validation

router = APIRouter(prefix="/v1", tags=["Jobs"])


@router.post("/work", tags=["Workers"], response_model=wire.WorkReply, openapi_extra=takes(wire.WorkRequest))
async def work(request: Request) -> Response:
    """Records what has finished, releases and renews, and then claims, waiting up to `wait` for a job."""
    queue = await queue_of(request)
    sent = validation.validate(wire.WorkRequest, await read_json(request))
    answer = await queue.work(sent, request.receive)
    asked = {} if sent.declared is None else {"unenforced": queue.unenforced(sent.declared)}
    return reply({"jobs": answer.jobs, "lost": answer.lost, **asked})
