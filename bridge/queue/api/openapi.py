"""Completes the OpenAPI description that FastAPI makes: bodies, roles, errors and what each field means."""

from typing import Any

from pydantic.json_schema import models_json_schema

from bridge.jobs import wire
from bridge.jobs.selection import BulkActionRequest
from bridge.jobs.steps import SignalRequest
from bridge.jobs.work import WorkRequest
from bridge.queue.api import glossary
from bridge.queue.api.access import NEEDS
from bridge.queue.api.request_limit import LIMITED_CALLS
from bridge.serving import viewer
from bridge.serving.access import role_needed
from bridge.serving.callers import Role

INTRODUCTION = """\
Bodies are JSON. Durations are seconds and may be fractional. Times are ISO 8601 with an offset.
Every error has a `detail` for people and a `code` for programs. An unknown field or filter is refused.

Send a token as `Authorization: Bearer`. Its role is `submit`, `worker` or `admin`, and each of these may
do all that the ones before it may. A `metrics` token may only read `/metrics`.
A `viewer` may make the calls that have `x-viewer`, and gets no field that is made from users' data.
With no tokens set, every call is allowed, but only from the same machine.
"""

# Their routes read them without FastAPI.
_BODIES = (
    wire.JobRequest,
    wire.BulkRequest,
    wire.StatusesRequest,
    WorkRequest,
    wire.BatchRequest,
    BulkActionRequest,
    SignalRequest,
)
_PROBLEM = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
_CONFLICTS = {
    "POST /v1/jobs": "The batch that `batch_id` names has finished or is being cancelled.",
    "POST /v1/jobs/{job_id}/cancel": "The job has ended.",
    "POST /v1/jobs/{job_id}/retry": "The job has succeeded, or has not ended.",
    "DELETE /v1/jobs/{job_id}": "The job has not ended.",
    "POST /v1/batches/{batch_id}/cancel": "The batch has finished.",
}

Document = dict[str, Any]


def complete(document: Document) -> None:
    _, bodies = models_json_schema(
        [(model, "validation") for model in _BODIES], ref_template="#/components/schemas/{model}"
    )
    components = document["components"]
    components["schemas"].update(bodies["$defs"])
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    for model, schema in components["schemas"].items():
        for name, field in schema.get("properties", {}).items():
            _explain(field, model, name)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            _complete_call(f"{method.upper()} {path}", operation)


def _explain(field: Document, owner: str, name: str) -> None:
    if meaning := glossary.FIELDS.get(f"{owner}.{name}") or glossary.FIELDS.get(name):
        field.setdefault("description", meaning)


def _complete_call(call: str, operation: Document) -> None:
    role, parameters = role_needed(call, NEEDS), operation.get("parameters", [])
    operation["x-role"] = role.name.lower()
    if viewer.may_call(call):
        operation["x-viewer"] = True
    if role is Role.ANYONE:
        operation["security"] = []
    for parameter in parameters:
        _explain(parameter, parameter["in"], parameter["name"])
    has_body = "requestBody" in operation
    errors = {
        "401": role > Role.ANYONE and "The token is missing or unknown.",
        "403": role > Role.ANYONE and f"The token's role does not include `{role.name.lower()}`.",
        "404": ("{job_id}" in call and "No such job.") or ("{batch_id}" in call and "No such batch."),
        "409": _CONFLICTS.get(call),
        "413": has_body and f"The body is larger than {wire.MAX_REQUEST_BYTES // 2**20} MiB.",
        "422": (has_body or parameters) and "A field or parameter is invalid or unknown.",
        "429": call in LIMITED_CALLS
        and "This submit token has made too many submit calls, or too many validators are running.",
        "503": "The database is unavailable. Try again.",
    }
    operation["responses"].pop("4XX", None)
    operation["responses"] |= {
        status: {"description": when, "content": _PROBLEM} for status, when in errors.items() if when
    }
