"""Requests to the target that create no job. They carry its token, so they never leave its origin."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, select

from bridge.drain.domain.body import field_at
from bridge.drain.domain.request import unpack_fields
from bridge.drain.domain.verdict import Reply, json_object
from bridge.drain.ledger.schema import correlations, outbox, watches
from bridge.drain.settings import BridgeSettings, TargetSettings
from bridge.drain.target.client import TargetClient
from bridge.drain.target.status_path import status_path
from bridge.errors import BridgeError

_CALL_SECONDS = 10


class JobAddress(NamedTuple):
    job_id: str
    path: str | None = None  # of the status URL that the target gave, which is kept until the job ends
    header_fields: str | None = None  # those of its POST, packed


@dataclass(frozen=True)
class TargetJobStatus:
    status: str
    detail: str | None  # the job's error, or why its status is unknown


def job_address(connection: Connection, identity: str, job_id: str) -> JobAddress:
    watched = select(watches.c.path).join(outbox, outbox.c.key == watches.c.key)
    fields = connection.scalar(select(correlations.c.header_fields).where(correlations.c.id == identity))
    return JobAddress(job_id, connection.scalar(watched.where(outbox.c.id == identity)), fields)


async def call_target(settings: TargetSettings, method: str, job: JobAddress | None = None) -> Reply:
    """Calls the job's status URL, or else `BRIDGE_TARGET_URL`. Raises BridgeError if it gets no token."""
    timeout = min(settings.timeout_seconds, _CALL_SECONDS)
    target = TargetClient(settings.model_copy(update={"timeout_seconds": timeout}))
    try:
        await target.credential.headers()
        path = status_path(target.url, [job.path], job.job_id) if job else None
        fields = unpack_fields(job.header_fields if job else None)
        return await target.ask(method, path or target.url.raw_path.decode(), fields)
    finally:
        await target.close()


async def read_job(settings: BridgeSettings, address: JobAddress) -> TargetJobStatus:
    try:
        reply = await call_target(settings, "GET", address)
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
