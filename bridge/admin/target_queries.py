"""Requests to the target that create no job. They carry its token, so they never leave its origin."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, select

from bridge.drain.domain.body import field_at
from bridge.drain.domain.request import unpack_fields
from bridge.drain.domain.verdict import Reply, json_object
from bridge.drain.ledger.parts import read_parts
from bridge.drain.ledger.schema import correlations, outbox, watches
from bridge.drain.settings import BridgeSettings, TargetSettings
from bridge.drain.target.client import TargetClient
from bridge.drain.target.status_path import status_path
from bridge.errors import BridgeError
from bridge.jobs.stories import Story

_CALL_SECONDS = 10
_MOST_ASKED = 100


class JobAddress(NamedTuple):
    job_id: str
    status_urls: Sequence[str | None] = ()  # that the target gave, if they are still kept
    header_fields: str | None = None  # those of its POST, packed


@dataclass(frozen=True)
class TargetJobStatus:
    status: str
    detail: str | None  # the job's error, or why its status is unknown
    story: Story | None = None  # only our queue tells one


def job_addresses(connection: Connection, identity: str) -> list[JobAddress]:
    """Of the job or the jobs that a request has made."""
    row = connection.execute(select(correlations).where(correlations.c.id == identity)).first()
    if row is None:
        return []
    watched = select(watches.c.path).join(outbox, outbox.c.key == watches.c.key)
    jobs = [(row.job_id, [connection.scalar(watched.where(outbox.c.id == identity))])]
    jobs += [(each.job_id, list(each.status_urls)) for each in read_parts(connection, [identity])[identity]]
    return [JobAddress(job_id, urls, row.header_fields) for job_id, urls in jobs if job_id]


async def call_target(
    settings: TargetSettings, method: str, job: JobAddress | None = None, below: str = ""
) -> Reply:
    """Calls the job's status URL, or else `BRIDGE_TARGET_URL`. Raises BridgeError if it gets no token."""
    timeout = min(settings.timeout_seconds, _CALL_SECONDS)
    target = TargetClient(settings.model_copy(update={"timeout_seconds": timeout}))
    try:
        await target.credential.headers()
        path = status_path(target.url, job.status_urls, job.job_id) if job else None
        fields = unpack_fields(job.header_fields if job else None)
        path, mark, query = (path or target.url.raw_path.decode()).partition("?")
        return await target.ask(method, path + below + mark + query, fields)
    finally:
        await target.close()


async def read_jobs(settings: BridgeSettings, addresses: Sequence[JobAddress]) -> dict[str, TargetJobStatus]:
    """By id. It asks about no more than `_MOST_ASKED` of them."""
    asked = addresses[:_MOST_ASKED]
    statuses = await asyncio.gather(*(read_job(settings, address) for address in asked))
    return {address.job_id: status for address, status in zip(asked, statuses, strict=True)}


async def read_job(settings: BridgeSettings, address: JobAddress) -> TargetJobStatus:
    if settings.celery_app:
        return TargetJobStatus("sent", "Celery knows the task by this id")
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
    found = TargetJobStatus(status[:100], str(detail)[:1000] if detail else None)
    return await _with_story(settings, address, found) if "waits_for" in job else found


async def _with_story(
    settings: BridgeSettings, address: JobAddress, found: TargetJobStatus
) -> TargetJobStatus:
    try:
        reply = await call_target(settings, "GET", address, "/story")
        return replace(found, story=Story.model_validate_json(reply.content))
    except (BridgeError, ValidationError):
        return replace(
            found, detail="; ".join(filter(None, [found.detail, "its steps and children could not be read"]))
        )
