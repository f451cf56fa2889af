"""The view of one job."""

import json

from bridge.queue.errors import ApiError
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Sql
from bridge.web import waiting


def read(sql: Sql, job_id: str, now: float) -> View:
    seq = seq_of(job_id)
    job = next((job for job in sql.dicts(queries.JOB, seq=seq) if job["job_id"] == job_id), None)
    if job is None:
        raise ApiError(404, "no such job")
    return {
        **job,
        "args": _excerpt(job["args"]),
        "calls": _excerpt(job["calls"] and f"[{job['args']}{job['calls']}]"),
        "result": _excerpt(job["result"]),
        "policies": _excerpt(job["policies"]),
        "callback_of": job["callback_of"] and json.loads(job["callback_of"])["batch_id"],
        "correlation_ids": sql.column(queries.CORRELATION_IDS, seq=seq),
        "errors": [{**row, "error": json.loads(row["error"])} for row in sql.dicts(queries.ERRORS, seq=seq)],
        "waiting": waiting.causes(sql, job, now),
    }


def _excerpt(text: str | None, longest: int = queries.LONGEST_TEXT) -> View | None:
    return {"text": text[:longest], "cut": len(text) > longest} if text else None
