"""The view of one job."""

import json

from msgspec import Raw

from bridge.queue.domain.holdups import holdups
from bridge.queue.storage import audit_trail, step_reading
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View
from bridge.queue.storage.sql import Sql

_MOST_ERRORS = 20


def read(sql: Sql, job_id: str, now: float) -> View:
    job = queries.job_details(sql, job_id, queries.LONGEST_TEXT + 1)
    seq = job["seq"]
    return {
        **job,
        "args": _excerpt(job["args"]),
        "calls": _excerpt(job["calls"] and f"[{job['args']}{job['calls']}]"),
        "result": _excerpt(job["result"]),
        "policies": _excerpt(job["policies"]),
        "callback_of": job["callback_of"] and json.loads(job["callback_of"])["batch_id"],
        "correlation_ids": sql.column("correlation_ids_of_job", seq=seq, limit=queries.PAGE_SIZE),
        "progress": next((each["progress"] for each in queries.summaries(sql, [seq])), None),
        "errors": [
            row | {name: row[name] and Raw(row[name]) for name in ("error", "traceback")}
            for row in sql.dicts("failed_attempts", seq=seq, limit=_MOST_ERRORS)
        ],
        "waits_for": job["waits_for"] and Raw(job["waits_for"]),
        "steps": sql.dicts("step_summaries", job_id=job_id, length=queries.PREVIEW),
        "children": step_reading.children_of(sql, job_id),
        "actions": audit_trail.actions_on(sql, job_id),
        "waiting": holdups(sql, job, now),
    }


def _excerpt(text: str | None, longest: int = queries.LONGEST_TEXT) -> View | None:
    return {"text": text[:longest], "cut": len(text) > longest} if text else None
