"""The route by which workers report on their jobs, pass on what those ask, and claim more."""

from typing import Any

from fastapi import APIRouter, Request, Response

from bridge.jobs.work import Ask, WorkReply, WorkRequest
from bridge.queue.api.bodies import queue_of, read_json, reply, takes
from bridge.queue.api.submitting import refused, submitted
from bridge.queue.domain import messages, reports, steps, validation
from bridge.queue.domain.claims import Claimed
from bridge.queue.domain.steps import StepAsk
from bridge.queue.domain.submit import Answer
from bridge.queue.domain.validation import PreparedCall
from bridge.queue.domain.work import WorkCall
from bridge.queue.errors import ApiError
from bridge.queue.service import QueueService
from bridge.queue.storage.reading import View

router = APIRouter(prefix="/v1", tags=["Jobs"])

PreparedAsk = StepAsk | PreparedCall | ApiError


@router.post("/work", tags=["Workers"], response_model=WorkReply, openapi_extra=takes(WorkRequest))
async def work(request: Request) -> Response:
    """Records what has finished, releases and renews, and then claims, waiting up to `wait` for a job."""
    queue = await queue_of(request)
    call, asks = await read_json(request, _prepare)
    extras: View = {"answers": await _answer(queue, asks)} if asks else {}
    answer = await queue.work(call, request.receive)
    if call.request.declared is not None:
        extras["unenforced"] = queue.unenforced(call.request.declared)
    return reply({"jobs": answer.jobs, "lost": answer.lost, **extras})


def _prepare(body: Any) -> tuple[WorkCall, list[PreparedAsk]]:
    sent = validation.validate(WorkRequest, body)
    return WorkCall(sent, Claimed(sent.worker), reports.reports_in(sent)), list(map(_prepare_ask, sent.asks))


def _prepare_ask(body: Any) -> PreparedAsk:
    try:
        ask = validation.validate(Ask, body)
        if ask.publish:
            return messages.prepare(ask.job_id, ask.publish)
        if ask.step:
            return steps.prepare(ask.job_id, ask.attempt, ask.step)
        return StepAsk(ask.job_id, ask.attempt, ask.recall or 0)
    except ApiError as refusal:
        return refusal


async def _answer(queue: QueueService, asks: list[PreparedAsk]) -> list[View]:
    of_steps = [each for each in asks if isinstance(each, StepAsk)]
    to_publish = [each for each in asks if isinstance(each, PreparedCall)]
    recorded = iter(await queue.answer_steps(of_steps) if of_steps else ())
    published = iter(await queue.submit(to_publish) if to_publish else ())
    return [
        _view(
            each if isinstance(each, ApiError) else next(recorded if isinstance(each, StepAsk) else published)
        )
        for each in asks
    ]


def _view(answer: View | Answer | ApiError) -> View:
    if isinstance(answer, ApiError):
        return {"refused": refused(answer)}
    return {"published": submitted(answer)} if isinstance(answer, Answer) else answer
