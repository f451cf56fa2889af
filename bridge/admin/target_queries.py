"""Requests to the target that create no job. They carry its token, so they never leave its origin."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from sqlalchemy import Connection, select, text

from bridge.drain.domain.body import field_at
from bridge.drain.domain.request import unpack_fields
from bridge.drain.domain.verdict import Reply, json_object
from bridge.drain.ledger.schema import correlations
from bridge.drain.settings import BridgeSettings, TargetSettings
from bridge.drain.target.client import TargetClient
from bridge.errors import BridgeError

_CALL_SECONDS = 10
_LONGEST_REPLY = 40 * 1024 * 1024  # a job has args and a result


@dataclass(frozen=True)
class TargetJobStatus:
    status: str
    detail: str | None  # the job's error, or why its status is unknown


def header_fields_of(connection: Connection, identity: str) -> dict[str, str]:
    """The fields that filled the headers of a request's POST. An unmigrated ledger has no such column."""
    query = select(text("*")).select_from(correlations).where(correlations.c.id == identity)
    row = connection.execute(query).mappings().first()
    return unpack_fields(row.get("header_fields") if row else None)


async def call_target(
    settings: TargetSettings, method: str, job_id: str | None = None, fields: Mapping[str, str] | None = None
) -> Reply:
    """Calls `BRIDGE_TARGET_URL`, or `BRIDGE_TARGET_URL/JOB_ID`. Raises BridgeError if it gets no token."""
    timeout = min(settings.timeout_seconds, _CALL_SECONDS)
    target = TargetClient(settings.model_copy(update={"timeout_seconds": timeout}))
    try:
        await target.credential.headers()
        url, headers = target.url, target.headers_for(fields or {})
        if job_id:
            path, mark, query = url.raw_path.decode().partition("?")
            name = quote(job_id, safe="") if job_id.strip(".") else "%2E" * len(job_id)
            url = url.copy_with(raw_path=f"{path.rstrip('/')}/{name}{mark}{query}".encode())
        return await target.call(method, url, headers=headers, longest_reply=_LONGEST_REPLY)
    finally:
        await target.close()


async def read_job(
    settings: BridgeSettings, job_id: str, fields: Mapping[str, str] | None = None
) -> TargetJobStatus:
    try:
        reply = await call_target(settings, "GET", job_id, fields)
    except BridgeError as error:
        return TargetJobStatus("unknown", str(error))
    if reply.status != 200 or reply.page:
        return TargetJobStatus("unknown", reply.error or f"the target answered {reply.summary}")
    job = json_object(reply.content)
    statuses = (field_at(job, name) for name in settings.job_status_fields)
    status = next((each for each in statuses if isinstance(each, str)), None)
    detail = job.get("error") or job.get("reason")
    if status is None:
        return TargetJobStatus("unknown", "the target's answer names no status")
    return TargetJobStatus(status[:100], str(detail)[:1000] if detail else None)
