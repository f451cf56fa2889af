"""The route that sends a signal."""

from typing import Any

from fastapi import APIRouter, Request, Response

from bridge.jobs.steps import SignalReply, SignalRequest
from bridge.queue.api.bodies import queue_of, read_json, reply, takes
from bridge.queue.api.submitting import header_fields, with_fields
from bridge.queue.domain import signals, validation
from bridge.queue.errors import ApiError

router = APIRouter(prefix="/v1", tags=["Jobs"])


@router.post(
    "/signals",
    status_code=202,
    response_model=SignalReply,
    openapi_extra=takes(SignalRequest, "Idempotency-Key"),
)
async def send_signal(request: Request) -> Response:
    """Stores a signal for 30 days, and wakes the jobs that wait for its name."""
    queue, charge = await queue_of(request), request.scope["charge"]
    fields = {name: value for name, value in header_fields(request).items() if name == "idempotency_key"}

    def prepare(body: Any) -> signals.PreparedSignal:
        return signals.prepare(validation.validate(SignalRequest, with_fields(body, fields)))

    signal = await read_json(request, prepare)
    await charge.admit(queue.store, [signal.key])
    if isinstance(repeated := await queue.signal(signal), ApiError):
        raise repeated
    if repeated:
        charge.refund()
    return reply({"name": signal.name}, 202)
