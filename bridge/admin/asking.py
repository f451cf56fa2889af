"""Questions to the target that create no job. The token goes along, so they stay on the target's origin."""

from dataclasses import dataclass
from urllib.parse import quote

from bridge.drain.body import field_at
from bridge.drain.settings import BridgeSettings, TargetSettings
from bridge.drain.target.client import Target
from bridge.drain.verdict import Reply, json_object
from bridge.errors import BridgeError

_CALL_SECONDS = 10


@dataclass(frozen=True)
class JobStanding:
    status: str
    detail: str | None  # its error, or why its status is unknown


async def ask(settings: TargetSettings, method: str, job_id: str | None = None) -> Reply:
    """At `BRIDGE_TARGET_URL`, or at a job below it."""
    brisk = settings.model_copy(update={"timeout_seconds": min(settings.timeout_seconds, _CALL_SECONDS)})
    target = Target(brisk)
    try:
        url = target.url
        if job_id:
            path, mark, query = url.raw_path.decode().partition("?")
            name = quote(job_id, safe="") if job_id.strip(".") else "%2E" * len(job_id)
            url = url.copy_with(raw_path=f"{path.rstrip('/')}/{name}{mark}{query}".encode())
        return await target.call(method, url, longest_reply=40 * 1024 * 1024)  # a job has args and a result
    finally:
        await target.close()


async def read_job(settings: BridgeSettings, job_id: str) -> JobStanding:
    try:
        reply = await ask(settings, "GET", job_id)
    except BridgeError as error:
        return JobStanding("unknown", str(error))
    if reply.status != 200 or reply.page:
        return JobStanding("unknown", reply.error or f"the target answered {reply.summary}")
    job = json_object(reply.content)
    words = (field_at(job, name) for name in settings.job_status_fields)
    status, detail = (
        next((w for w in words if isinstance(w, str)), None),
        job.get("error") or job.get("reason"),
    )
    if status is None:
        return JobStanding("unknown", "the target's answer names no status")
    return JobStanding(status[:100], str(detail)[:1000] if detail else None)
