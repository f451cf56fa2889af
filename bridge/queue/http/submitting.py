"""The routes that submit jobs and take work."""

from typing import Any
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response
from pydantic import Field

from bridge.jobs import wire
from bridge.jobs.policies import Model
from bridge.queue import calls
from bridge.queue.calls import Call, Definitions
from bridge.queue.http.bodies import queue_of, read_json, reply, takes
from bridge.queue.reading import View
from bridge.queue.refusal import Refusal
from bridge.queue.storage.records import digest
from bridge.queue.submit import Answer

router = APIRouter(prefix="/v1", tags=["Jobs"])

_FIELDS = {
    "Idempotency-Key": "idempotency_key",
    "X-Job-Order": "job_order",
    "X-Correlation-Id": "correlation_id",
}
_RAW_FIELDS = {header.lower().encode(): field for header, field in _FIELDS.items()}


class _Bulk(Model):
    """Its jobs are checked one by one, so that each is refused alone."""

    jobs: list[Any] = Field(max_length=wire.MAX_JOBS)


@router.post(
    "/jobs", status_code=202, response_model=wire.Submitted, openapi_extra=takes(wire.JobRequest, *_FIELDS)
)
async def submit_job(request: Request) -> Response:
    """Answers after the commit. A field of the body beats the header of the same meaning."""
    queue = await queue_of(request)
    call = _prepare(await read_json(request), header_fields(request), queue.definitions)
    [answer] = await queue.submit([call])
    if isinstance(answer, Refusal):
        raise answer
    return reply(_submitted(answer), 202)


@router.post("/jobs/bulk", response_model=wire.BulkReply, openapi_extra=takes(wire.BulkRequest, *_FIELDS))
async def submit_jobs(request: Request) -> Response:
    """Each job is treated as if sent alone, in order. An `Idempotency-Key` covers each by its position."""
    queue, fields = await queue_of(request), header_fields(request)
    key = fields.get("idempotency_key")
    prepared: list[Call | Refusal] = []
    for number, body in enumerate(calls.validate(_Bulk, await read_json(request)).jobs):
        if key:
            fields["idempotency_key"] = f"{digest(key)}/{number}"
        try:
            prepared.append(_prepare(body, fields, queue.definitions))
        except Refusal as refusal:
            prepared.append(refusal)
    answers = iter(await queue.submit([call for call in prepared if isinstance(call, Call)]))
    return reply({"results": [_result(next(answers) if isinstance(c, Call) else c) for c in prepared]})


@router.post("/work", tags=["Workers"], response_model=wire.WorkReply, openapi_extra=takes(wire.WorkRequest))
async def work(request: Request) -> Response:
    """Records what has finished, releases and renews, and then claims, waiting up to `wait` for a job."""
    queue = await queue_of(request)
    sent = calls.validate(wire.WorkRequest, await read_json(request))
    answer = await queue.work(sent, request.receive)
    asked = {} if sent.declared is None else {"unenforced": queue.unenforced(sent.declared)}
    return reply({"jobs": answer.jobs, "lost": answer.lost, **asked})


def header_fields(request: Request) -> dict[str, str]:
    fields = {
        _RAW_FIELDS[name]: value.decode(errors="backslashreplace").strip()
        for name, value in request.scope["headers"]
        if name in _RAW_FIELDS and value
    }
    if "correlation_id" in fields:
        fields["correlation_id"] = unquote(fields["correlation_id"])
    return fields


def with_fields(body: Any, fields: dict[str, str]) -> Any:
    if not fields or not isinstance(body, dict):
        return body
    return body | {name: value for name, value in fields.items() if body.get(name) is None}


def _prepare(body: Any, fields: dict[str, str], definitions: Definitions) -> Call:
    return calls.prepare(calls.validate(wire.JobRequest, with_fields(body, fields)), definitions)


def _submitted(answer: Answer) -> View:
    job_id, status, outcome = answer
    return {"job_id": job_id, "status": status, "outcome": outcome, "status_url": f"/v1/jobs/{job_id}"}


def _result(answer: Answer | Refusal) -> View:
    if isinstance(answer, Refusal):
        return {"code": answer.code, "detail": str(answer)}
    return {"code": 202, **_submitted(answer)}
