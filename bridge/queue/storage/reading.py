"""The queries that read jobs, batches and counts, in the form in which the API returns them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from typing import Any

from msgspec import Raw

from bridge import exact_json
from bridge.jobs.messages import MESSAGES_QUEUE
from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_FAILED_ATTEMPTS, MAX_REQUEST_BYTES, ErrorCode
from bridge.queue.errors import ApiError
from bridge.queue.storage.filters import JobFilter, find_jobs
from bridge.queue.storage.records import BatchRow, parse_policies, seq_of
from bridge.queue.storage.sql import Row, Sql

View = dict[str, Any]  # stored JSON stays a `Raw` and is never parsed

_EPOCH = datetime.fromtimestamp(0, UTC)
_ROWS_AT_ONCE = 100
_JOBS_READ_FOR_DUE_TIMES = 10_000  # shared among the kinds that have ready jobs
_WITHOUT_OTHERS_CALLS: View = {
    "args": {},
    "calls": (),
    "traceparent": None,
    "tracestate": None,
    "trace_links": (),
    "parent_id": None,
}


@lru_cache(maxsize=256)  # jobs that came or started together share their times
def time_of(seconds: float | None) -> datetime | None:
    # Where a user's test has frozen the clock, `fromtimestamp` gives a subclass, which `dumps` refuses.
    return None if seconds is None else _EPOCH + timedelta(0, seconds)


def _other_traces(links: str, own: str | None) -> list[str]:
    return [each for each in dict.fromkeys(links.split()) if each != own]


# These take the same rows as `job_view`.
queue_and_kind_of = itemgetter(2, 1)
kind_and_run_at_of = itemgetter(1, 22)
slot_of = itemgetter(18)


def job_view(row: Row) -> View:
    job_id, kind, queue, status, attempt, args, collected, later_calls, result, error, error_type = row[:11]
    reason, batch_id, callback_of, correlation_id, priority, max_attempts, timeout, slot = row[11:19]
    rate_key, suspicion, created, run, started, ended, traceparent, tracestate, links = row[19:28]
    traceback, progress, cancelled_at, tenant, parent_id, waits_for = row[28:34]
    return {
        "job_id": job_id,
        "kind": kind,
        "queue": queue,
        "tenant": tenant,
        "status": status,
        "attempt": attempt,
        "args": Raw(args),
        "calls": Raw(f"[{args}{later_calls or ''}]") if collected else (),
        "result": result and Raw(result),
        "error": error and Raw(error),
        "error_type": error_type,
        "traceback": traceback and Raw(traceback),
        "progress": progress and Raw(progress),
        "reason": reason,
        "cancelling": cancelled_at is not None,
        "waits_for": waits_for and Raw(waits_for),
        "parent_id": parent_id,
        "batch_id": batch_id,
        "callback_of": callback_of and Raw(callback_of),
        "correlation_id": correlation_id,
        "traceparent": traceparent,
        "tracestate": tracestate,
        "trace_links": _other_traces(links, traceparent) if links else (),
        "priority": priority,
        "max_attempts": max_attempts,
        "timeout": timeout,
        "has_concurrency_limit": slot is not None,
        "has_rate_limit": rate_key is not None,
        "suspect": suspicion is not None,
        "crashed": suspicion == "crash",
        "created_at": time_of(created),
        "run_at": time_of(run),
        "started_at": time_of(started),
        "ended_at": time_of(ended),
    }


def get_job(sql: Sql, job_id: str, *, for_submitter: bool = False) -> View:
    """A submitter is shown no traceback, published message or child's id, nor another caller's part."""
    for row in sql.rows("job_views", seqs=[seq_of(job_id)]):
        if row[0] == job_id and not (for_submitter and row[2] == MESSAGES_QUEUE):
            job = job_view(row)
            if job["status"] == Status.BLOCKED:
                job["reason"] = _idle_holder(sql, slot_of(row), named=not for_submitter) or job["reason"]
            if for_submitter:
                job["traceback"] = None
                if job["waits_for"]:
                    job["waits_for"] = exact_json.loads(bytes(job["waits_for"])) | {"children": []}
                job |= _WITHOUT_OTHERS_CALLS if parse_policies(row[-1]).coalesce else {}
            return job
    raise ApiError(404, "no such job", ErrorCode.JOB_NOT_FOUND)


def _idle_holder(sql: Sql, slot: str, *, named: bool) -> str | None:
    """Says which job holds the key without running. Its id would let a submitter read it."""
    for holder in sql.dicts("pending_slot_holders", slots=[slot], most=1):
        who = f"job {holder['job_id']}" if named else "a job"
        where = f"the {'paused ' if holder['paused'] else ''}queue {holder['queue']}"
        return f"concurrency: its key is held by {who}, which is {holder['status']} in {where}"
    return None


def failed_attempts(sql: Sql, job_id: str) -> list[View]:
    """Oldest first."""
    expect_job(sql, job_id)
    attempts = sql.dicts("failed_attempts", seq=seq_of(job_id), limit=MAX_FAILED_ATTEMPTS)
    for each in attempts:
        each |= {name: each[name] and Raw(each[name]) for name in ("error", "traceback")}
        each |= {name: time_of(each[name]) for name in ("started_at", "ended_at")}
    return attempts[::-1]


def expect_job(sql: Sql, job_id: str) -> None:
    if sql.value("id_of_job", seq=seq_of(job_id)) != job_id:
        raise ApiError(404, "no such job", ErrorCode.JOB_NOT_FOUND)


def args_of(sql: Sql, job_ids: Sequence[str]) -> Sequence[Row]:
    """The id, the kind and the `args`, as JSON, of each of these jobs."""
    return sql.rows("job_args", seqs=[seq_of(job_id) for job_id in job_ids])


def statuses_of(sql: Sql, job_ids: Sequence[str]) -> list[View]:
    """Returns them in the order asked for, and leaves out unknown ids."""
    jobs = sql.dicts("job_statuses", seqs=[seq_of(job_id) for job_id in job_ids]) if job_ids else ()
    found = {job["job_id"]: job | {"error": job["error"] and exact_json.loads(job["error"])} for job in jobs}
    return [found[job_id] for job_id in dict.fromkeys(job_ids) if job_id in found]


def list_jobs(sql: Sql, wanted: JobFilter, limit: int, cursor: int | None) -> View:
    found, more = find_jobs(sql, wanted, limit, cursor)
    rows, next_cursor = _read_page(sql, "job_views", found, limit)
    # A job's status may have changed since it was found.
    jobs = [job for job in map(job_view, rows) if job["status"] in wanted.statuses]
    return {"jobs": jobs, "next_cursor": next_cursor or (more and str(more))}


def list_results(sql: Sql, batch_id: str, limit: int, cursor: int | None) -> View:
    """The batch's jobs, in the order in which they joined it."""
    found = sql.rows("first_members", batch_id=batch_id, after=cursor or 0, limit=limit + 1)
    rows, next_cursor = _read_page(sql, "member_results", found, limit)
    get_batch(sql, batch_id)  # last, because retention deletes a batch before any of its jobs
    results = [
        {
            "job_id": job_id,
            "kind": kind,
            "status": status,
            "args": Raw(args),
            "result": result and Raw(result),
            "error": error and Raw(error),
            "error_type": error_type,
        }
        for job_id, kind, status, args, result, error, error_type in rows
    ]
    return {"results": results, "next_cursor": next_cursor}


def _read_page(sql: Sql, query: str, found: Sequence[Row], limit: int) -> tuple[list[Row], str | None]:
    """Reads the first `limit` of the jobs found, or fewer if they are large. Returns the next cursor too.

    A job's `size` leaves out its error and traceback, so the rows are also measured as they are read.
    """
    seqs, total = [], 0
    for seq, size, *_ in found[:limit]:
        seqs.append(seq)
        if (total := total + size) >= MAX_REQUEST_BYTES:
            break
    rows, last, read = [], seqs[-1] if seqs else None, 0
    chunks = (seqs[start : start + _ROWS_AT_ONCE] for start in range(0, len(seqs), _ROWS_AT_ONCE))
    for row in (row for chunk in chunks for row in sql.rows(query, seqs=chunk)):
        rows.append(row)
        read += sum(len(value.encode()) for value in row if isinstance(value, str))
        if read >= MAX_REQUEST_BYTES:
            last = seq_of(row[0])
            break
    return rows, str(last) if found and last != found[-1][0] else None


def batch_view(batch: BatchRow, metadata: str) -> View:
    total = batch.pending + batch.completed + batch.failed
    finished = batch.ended_at is not None
    return {
        "batch_id": batch.id,
        "status": batch.status,
        "total_jobs": total,
        "pending_jobs": batch.pending,
        "completed_jobs": batch.completed,
        "failed_jobs": batch.failed,
        "progress_percentage": 10_000 * (total - batch.pending) // total / 100 if total else 100.0 * finished,
        "metadata": Raw(metadata),
        "reason": batch.reason,
        "created_at": time_of(batch.created_at),
        "ended_at": time_of(batch.ended_at),
    }


def get_batch(sql: Sql, batch_id: str) -> View:
    for *batch, metadata in sql.rows("batch_view", id=batch_id):
        return batch_view(BatchRow(*batch), metadata)
    raise ApiError(404, "no such batch", ErrorCode.BATCH_NOT_FOUND)


def find_batches(
    sql: Sql, status: str | None, limit: int, cursor: str | None
) -> tuple[list[tuple[BatchRow, str]], str | None]:
    """Batches with their metadata, newest first, and the next cursor."""
    query = "newest_batches_by_status" if status else "newest_batches"
    rows = sql.rows(query, status=status, before=cursor or "g", limit=limit + 1)  # ids are hexadecimal
    found = [(BatchRow(*batch), metadata) for *batch, metadata in rows[:limit]]
    return found, rows[limit - 1][0] if len(rows) > limit else None


def list_batches(sql: Sql, status: str | None, limit: int, cursor: str | None) -> View:
    found, next_cursor = find_batches(sql, status, limit, cursor)
    return {"batches": [batch_view(*each) for each in found], "next_cursor": next_cursor}


def paused_queues(sql: Sql) -> list[str]:
    return sql.column("paused_queues")


def stats(sql: Sql) -> View:
    nothing = {status.value: 0 for status in Status}
    paused = paused_queues(sql)
    jobs, queues = dict(nothing), {queue: dict(nothing) for queue in paused}
    for queue, status, count in sql.rows("counts_by_queue"):
        queues.setdefault(queue, dict(nothing))[status] = int(count)
        jobs[status] += int(count)
    return {"jobs": jobs, "queues": queues, "paused": paused}


def earliest_due_times(sql: Sql) -> dict[str, float]:
    """By queue, when the oldest job that a worker could claim fell due.

    An index on that time would slow every submit, so it reads only the front of each long line of jobs.
    """
    reach = max(10, _JOBS_READ_FOR_DUE_TIMES // max(1, sql.value("count_ready_lanes")))
    earliest: dict[str, float] = {}
    for queue, *times in sql.rows("earliest_due_times", reach=reach):
        if known := [time for time in (*times, earliest.get(queue)) if time is not None]:
            earliest[queue] = min(known)
    return earliest


def outcomes(sql: Sql) -> Sequence[Row]:
    """Kind, outcome and how many there have ever been."""
    return sql.rows("outcomes_ever")
