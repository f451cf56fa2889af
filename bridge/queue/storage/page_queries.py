"""The web page's searches and limits."""

import re

from msgspec import Raw

from bridge import exact_json
from bridge.jobs.wire import ErrorCode
from bridge.queue.errors import ApiError
from bridge.queue.storage.filters import AFTER_EVERY_JOB
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import Wanted, seq_of
from bridge.queue.storage.sql import Sql

PAGE_SIZE = 50
PREVIEW = 200  # characters of a caller's text, in a list
LONGEST_TEXT = 20_000  # characters of arguments, calls or a result
_MOST_AHEAD = 10_000  # the jobs ahead of a waiting job are counted up to this many
REACH = 10_000  # how many jobs or batches a view looks through where no index helps
_LARGEST_PREVIEWED = 100_000
_BATCHES_AT_ONCE = 250
_MOST_SEARCHED = 32 * 2**20  # characters of metadata, for one page
_PART_OF_ID = re.compile(r"[0-9a-f]{6,34}")
_START_OF_JOB_ID = re.compile(r"[0-9a-f]{6,31}")
_LIVE_SECONDS = 60
_SEQ_DIGITS = 12  # a job's id ends with its `seq`


def place_in_line(sql: Sql, job: View, query: str) -> View:
    ahead = sql.value(query, **job, limit=_MOST_AHEAD)
    return {"ahead": ahead, "or_more": ahead == _MOST_AHEAD}


def job_details(sql: Sql, job_id: str, length: int) -> View:
    """With that many characters of its arguments, calls and result."""
    for job in sql.dicts("job_details", seq=seq_of(job_id), length=length):
        if job["job_id"] == job_id:
            return job
    raise ApiError(404, "no such job", ErrorCode.JOB_NOT_FOUND)


def summaries(sql: Sql, seqs: list[int]) -> list[View]:
    jobs = sql.dicts("job_summaries", seqs=seqs, length=PREVIEW, largest=_LARGEST_PREVIEWED)
    return [job | {"progress": job["progress"] and Raw(job["progress"])} for job in jobs]


def job_named(sql: Sql, text: str) -> str | None:
    """The id that is `text` or ends with it. Lists show the end, which needs no index to be found."""
    if not _PART_OF_ID.fullmatch(text):
        return None
    job_id: str | None = sql.value("id_of_job", seq=int(text[-_SEQ_DIGITS:], 16))
    return job_id if job_id and job_id.endswith(text) else None


def jobs_starting(sql: Sql, text: str, cursor: int | None) -> tuple[list[str], int | None]:
    """Looks through `REACH` jobs. Returns the ids that start with the text, or else the next cursor."""
    if not _START_OF_JOB_ID.fullmatch(text):
        return [], None
    checked = sql.rows("newest_job_ids", before=cursor or AFTER_EVERY_JOB, limit=REACH)
    found = [job_id for _, job_id in checked if job_id.startswith(text)]
    return found, checked[-1][0] if len(checked) == REACH and not found else None


def batch_named(sql: Sql, text: str) -> str | None:
    """The id that is `text` or ends with it."""
    if not _PART_OF_ID.fullmatch(text):
        return None
    batch_id: str | None = sql.value("batch_view", id=text) or sql.value("batch_ids_like", pattern=f"%{text}")
    return batch_id


def batches_mentioning(sql: Sql, text: str, cursor: str | None) -> tuple[list[str], str | None]:
    """Looks for the text in the metadata of up to `REACH` batches. Returns a page of ids and the next cursor.

    The databases would ignore the case of only some letters.
    """
    found, wanted, cursor, checked, size = list[str](), text.casefold(), cursor or "g", 0, 0  # ids are hex
    while checked < REACH and size < _MOST_SEARCHED:
        lot = sql.rows(
            "batch_metadata", before=cursor, limit=(limit := min(_BATCHES_AT_ONCE, REACH - checked))
        )
        found += [batch_id for batch_id, metadata in lot if wanted in metadata.casefold()]
        if len(found) > PAGE_SIZE:
            return found[:PAGE_SIZE], found[PAGE_SIZE - 1]
        if len(lot) < limit:
            return found, None
        cursor, checked, size = lot[-1][0], checked + limit, size + sum(len(metadata) for _, metadata in lot)
    return found, cursor


def workers(sql: Sql) -> list[View]:
    """The `name`, `seen_at` and `takes` of each worker that was seen lately or holds a lease.

    `takes` has its `queues` and `kinds`, where None stands for all. It is itself None until they are known.
    """
    return [
        each | {"takes": each["takes"] and exact_json.loads(each["takes"])}
        for each in sql.dicts("workers_known")
    ]


def current_workers(sql: Sql, now: float, *, counted: bool = True) -> list[View]:
    """Those that are `live`, or that hold a lease. Unless `counted`, their running jobs are not counted."""
    running = {row[0]: row[1] for row in sql.rows("running_by_worker")} if counted else {}
    return [
        each | {"live": live, "running": running.get(each["name"], 0) if counted else None}
        for each in workers(sql)
        if (live := each["seen_at"] > now - _LIVE_SECONDS) or each["name"] in running
    ]


def live_workers(sql: Sql, now: float) -> list[View]:
    return [each for each in current_workers(sql, now, counted=False) if each["live"]]


def takes(worker: View, queue: str | None, kind: str) -> bool:
    """Without a `queue`, whether it takes the kind from any. One that has not said may take any job."""
    scope = worker["takes"] or {}
    wanted = Wanted.of(scope.get("queues") if queue else None, scope.get("kinds"), 0)
    return wanted.covers(queue or "", kind)
