"""The routes that submit jobs."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response
from pydantic import Field, TypeAdapter

from bridge.jobs import wire
from bridge.jobs.policies import Model
from bridge.queue.api.bodies import queue_of, read_json, reply, takes
from bridge.queue.domain import validation
from bridge.queue.domain.submit import Answer
from bridge.queue.domain.validation import Definitions, PreparedCall
from bridge.queue.errors import ApiError, problem_of
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import digest
from bridge.tracing import trace_context
from bridge.tracing.trace_context import NO_TRACE, TraceContext

router = APIRouter(prefix="/v1", tags=["Jobs"])

_FIELDS = {
    "Idempotency-Key": "idempotency_key",
    "X-Job-Order": "job_order",
    "X-Correlation-Id": "correlation_id",
}
TRACE_HEADERS = ("traceparent", "tracestate")
_BULK_LINK = {"Link": '<jobs/bulk>; rel="bulk"'}  # relative, so that it holds below a gateway's prefix
_RAW_FIELDS = {header.lower().encode(): field for header, field in _FIELDS.items()}

# One call for all jobs is quicker than one for each. A bad job is then validated again, for its error.
_VALID_OR_AS_SENT = TypeAdapter(list[Annotated[wire.JobRequest | Any, Field(union_mode="left_to_right")]])


class _Bulk(Model):
    """Its jobs are validated apart from it, so that a bad job does not get the others refused."""

    jobs: list[Any] = Field(max_length=wire.MAX_JOBS)


@router.post(
    "/jobs",
    status_code=202,
    response_model=wire.Submitted,
    openapi_extra=takes(wire.JobRequest, *_FIELDS, *TRACE_HEADERS),
)
async def submit_job(request: Request) -> Response:
    """Submits a job, and answers after the commit. A field overrides the header of the same meaning."""
    queue, fields, trace = await queue_of(request), header_fields(request), header_trace(request)

    def prepare(body: Any) -> PreparedCall:
        sent = validation.validate(wire.JobRequest, with_fields(body, fields))
        return validation.prepare(sent, queue.definitions, trace)

    call = await read_json(request, prepare)
    [answer] = await _submit(request, [call])
    if isinstance(answer, ApiError):
        raise answer
    return reply(submitted(answer), 202, _BULK_LINK)


@router.post(
    "/jobs/bulk",
    response_model=wire.BulkReply,
    openapi_extra=takes(wire.BulkRequest, *_FIELDS, *TRACE_HEADERS),
)
async def submit_jobs(request: Request) -> Response:
    """Submits jobs in order, each as if alone. A job's key is the `Idempotency-Key` plus its position."""
    queue, fields, trace = await queue_of(request), header_fields(request), header_trace(request)
    prepared = await read_json(request, lambda body: _prepare_bulk(body, fields, trace, queue.definitions))
    answers = iter(await _submit(request, [call for call in prepared if isinstance(call, PreparedCall)]))
    results = [_result(next(answers) if isinstance(each, PreparedCall) else each) for each in prepared]
    return reply({"results": results})


async def _submit(request: Request, calls: list[PreparedCall]) -> list[Answer | ApiError]:
    queue, charge = await queue_of(request), request.scope["charge"]
    await charge.admit(queue.store, (call.key for call in calls))
    if any(call.unchecked for call in calls) and (refusals := await queue.checker.complete(calls)):
        others = iter(await queue.submit([call for call in calls if not call.unchecked]))
        return [refusals.get(number) or next(others) for number in range(len(calls))]
    answers = await queue.submit(calls)
    if answers and all(isinstance(each, Answer) and each.repeated for each in answers):
        charge.refund()
    return answers


def header_fields(request: Request) -> dict[str, str]:
    fields = {
        _RAW_FIELDS[name]: value.decode(errors="backslashreplace").strip()
        for name, value in request.scope["headers"]
        if name in _RAW_FIELDS and value
    }
    if "correlation_id" in fields:
        fields["correlation_id"] = unquote(fields["correlation_id"])
    return fields


def header_trace(request: Request) -> TraceContext:
    """Repeated headers are joined, which is right for `tracestate` and makes a `traceparent` invalid."""
    if b"traceparent" not in request.scope["headers_by_name"]:
        return NO_TRACE
    parent, state = (",".join(request.headers.getlist(name)) for name in TRACE_HEADERS)
    return trace_context.parse(parent, state)


def with_fields(body: Any, fields: dict[str, str]) -> Any:
    if not fields or not isinstance(body, dict):
        return body
    return body | {name: value for name, value in fields.items() if body.get(name) is None}


def _prepare_bulk(
    bulk: Any, fields: dict[str, str], trace: TraceContext, definitions: Definitions
) -> list[PreparedCall | ApiError]:
    bodies = validation.validate(_Bulk, bulk).jobs
    if key := fields.get("idempotency_key"):
        prefix = digest(key)
        bodies = [with_fields(b, fields | {"idempotency_key": f"{prefix}/{n}"}) for n, b in enumerate(bodies)]
    elif fields:
        bodies = [with_fields(body, fields) for body in bodies]
    prepared: list[PreparedCall | ApiError] = []
    for sent in _VALID_OR_AS_SENT.validate_python(bodies):
        try:
            valid = sent if type(sent) is wire.JobRequest else validation.validate(wire.JobRequest, sent)
            prepared.append(validation.prepare(valid, definitions, trace))
        except ApiError as refusal:
            prepared.append(refusal)
    return prepared


def submitted(answer: Answer) -> View:
    url = f"/v1/jobs/{answer.job_id}"
    return {"job_id": answer.job_id, "status": answer.status, "outcome": answer.outcome, "status_url": url}


def refused(error: ApiError) -> View:
    problem = problem_of(error)
    return {**problem, "code": error.status, "error_code": problem["code"]}


def _result(answer: Answer | ApiError) -> View:
    return refused(answer) if isinstance(answer, ApiError) else {"code": 202, **submitted(answer)}
