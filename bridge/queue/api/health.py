"""The routes that say how the queue is doing."""

from fastapi import APIRouter, Response

from bridge.jobs import wire
from bridge.queue.api.bodies import Service, reply
from bridge.queue.faults import TIMER_FAILED
from bridge.queue.storage import reading

router = APIRouter(tags=["Health"])

_TIMER_RETRIES_WITHIN = 5  # seconds


@router.get("/healthz")
async def alive() -> Response:
    """200 while the service answers, even without its database. It needs no token."""
    return reply({"status": "ok"})


@router.get("/v1/ready")
async def ready(service: Service) -> Response:
    """200 while a write can commit and due jobs are started, and 503 otherwise. It needs no token.

    `faults` names the log events of unexpected errors in the last five minutes.
    """
    faults = {"faults": recent} if (recent := service.faults.recent()) else {}
    if service.faults.seconds_since(TIMER_FAILED) < _TIMER_RETRIES_WITHIN:
        detail = "internal error in the timer; see the service's log"
        return reply({"detail": detail, "code": wire.ErrorCode.INTERNAL_ERROR, **faults}, 503)
    await service.prove_writable(None)
    return reply({"ready": True, **faults})


@router.get("/v1/stats", response_model=wire.Stats)
async def stats(service: Service) -> Response:
    """Exact counts of the jobs that are stored."""
    return reply(await service.store.read(reading.stats))
