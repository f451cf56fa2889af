"""The web page's named queries. Callers' JSON is read as text, since a browser would round its numbers."""

from bridge.queue.storage.reading import JobFilter, View
from bridge.queue.storage.schema import CONTENDED, IN_A_SLOT, LISTED, RATE_LIMITED
from bridge.queue.storage.sql import Sql

PAGE_SIZE = 50
PREVIEW = 200  # characters of a caller's text, in a list
LONGEST_TEXT = 20_000  # characters of arguments, calls or a result
_MOST_ERRORS = 20
_MOST_AHEAD = 10_000  # the jobs ahead of a waiting job are counted up to this many
_REACH = 10_000  # how many jobs of one batch or correlation id a page looks through
_LARGEST_PREVIEWED = 100_000  # SQLite reads a whole value to give its start

# One job
JOB = f"""
    SELECT seq, id AS job_id, kind, queue, status, reason, priority, attempt, failures, max_attempts, timeout,
        worker, batch_id, slot, rate_key, policies, created_at, started_at, due_at, ended_at,
        callback_of, substr(args, 1, {LONGEST_TEXT + 1}) AS args,
        substr(later_calls, 1, {LONGEST_TEXT + 1}) AS calls, substr(result, 1, {LONGEST_TEXT + 1}) AS result
    FROM queue_jobs WHERE seq = :seq"""
ERRORS = f"""
    SELECT attempt, worker, error, started_at, ended_at FROM queue_errors WHERE seq = :seq
    ORDER BY attempt DESC LIMIT {_MOST_ERRORS}"""
CORRELATION_IDS = f"""
    SELECT correlation_id FROM queue_correlations WHERE seq = :seq ORDER BY 1 LIMIT {PAGE_SIZE}"""

# Why a job waits
SLOT_HOLDERS = f"""
    SELECT job.slot, job.id AS job_id, job.kind, job.status
    FROM texts(:slots) AS wanted CROSS JOIN queue_jobs job WHERE job.seq IN each[
        SELECT seq FROM queue_jobs WHERE {IN_A_SLOT} AND slot = wanted.value AND status = :status
        ORDER BY priority, seq LIMIT :most]
    ORDER BY job.seq"""
IN_ITS_SLOT = f"{IN_A_SLOT} AND slot = :slot AND status = 'blocked'"
IN_ITS_LANE = f"{RATE_LIMITED} AND rate_key = :rate_key AND queue = :queue AND kind = :kind"
SLOT = 'SELECT "group", "key", "limit", held FROM queue_slots WHERE id = :slot'
RATE = 'SELECT "group", "key", "limit", per, starts FROM queue_rates WHERE id = :id'

# The overview
_LANES = """(
    SELECT status, queue, kind FROM queue_counts WHERE status IN texts(:statuses)
    GROUP BY status, queue, kind HAVING sum(count) > 0) AS lane"""
# A range, not `=`: given the equality, PostgreSQL may filter the whole primary key instead.
_IN_THE_LANE = f"""SELECT seq FROM queue_jobs
    WHERE {LISTED} AND status = lane.status AND queue = lane.queue AND kind BETWEEN lane.kind AND lane.kind
    ORDER BY kind, seq"""
OLDEST_IN_EACH_LANE = f"""
    SELECT job.queue, job.id, job.created_at FROM {_LANES} CROSS JOIN queue_jobs job
    WHERE job.seq = ({_IN_THE_LANE} LIMIT 1) ORDER BY job.seq"""
RUNNING_BY_WORKER = f"""
    SELECT job.worker, count(*) FROM {_LANES} CROSS JOIN queue_jobs job
    WHERE job.seq IN each[{_IN_THE_LANE}] AND job.worker IS NOT NULL GROUP BY job.worker"""
OUTCOMES_BY_MINUTE = """
    SELECT minute, outcome, sum(count) FROM queue_outcomes WHERE minute >= :first GROUP BY 1, 2"""
WORKERS = "SELECT id, seen_at FROM queue_workers"

# Lists
BUSIEST_SLOTS = f"""
    SELECT id, "group", "key", "limit", held, blocked FROM queue_slots WHERE {CONTENDED}
    ORDER BY blocked DESC, id DESC LIMIT {PAGE_SIZE}"""
SCHEDULES = "SELECT id AS kind, cron, timezone, next_at FROM queue_recurring ORDER BY next_at, id"
# A range, not `=`: where one value is very common, PostgreSQL would rather walk the whole primary key.
_NEWEST = """SELECT seq FROM {0} WHERE {1} >= :value AND ({1}, seq) < (:value, :before)
    ORDER BY {1} DESC, seq DESC"""
BY_CORRELATION_ID = _NEWEST.format("queue_correlations", "correlation_id")
BY_BATCH = _NEWEST.format("queue_jobs", "batch_id")
BY_SEQ = "SELECT seq FROM queue_jobs WHERE seq = :value AND seq < :before"
JOB_SUMMARIES = f"""
    SELECT id AS job_id, kind, queue, status, attempt, created_at, size, substr(error, 1, {PREVIEW}) AS error,
        CASE WHEN size <= {_LARGEST_PREVIEWED} THEN substr(args, 1, {PREVIEW}) END AS args
    FROM queue_jobs WHERE seq IN numbers(:seqs) ORDER BY seq DESC"""
LANES_IN_USE = "SELECT queue, kind FROM queue_counts GROUP BY queue, kind HAVING sum(count) > 0"


def place_in_line(sql: Sql, job: View, line: str) -> View:
    select = f"""SELECT count(*) FROM (
        SELECT 1 FROM queue_jobs WHERE {line} AND (priority, seq) < (:priority, :seq)
        ORDER BY priority, seq LIMIT {_MOST_AHEAD}) AS ahead"""
    ahead = sql.value(select, **job)
    return {"ahead": ahead, "or_more": ahead == _MOST_AHEAD}


def search(
    sql: Sql, newest: str, value: str | int, wanted: JobFilter, cursor: int | None
) -> tuple[list[int], int | None]:
    """Filters the jobs that `newest` selects. No index helps, so it reads only `_REACH` of them at a time.

    Returns the matches, and the cursor to go on from if there are more jobs to read.
    """
    given = {name: chosen for name, chosen in vars(wanted).items() if chosen is not None}
    matches = "".join(f" AND job.{name} = :{name}" for name in given)
    where = {"value": value, "before": cursor or 2**62}
    select = f"""SELECT job.seq FROM ({newest} LIMIT {_REACH}) AS near CROSS JOIN queue_jobs job
        WHERE job.seq = near.seq {matches} ORDER BY near.seq DESC LIMIT {PAGE_SIZE + 1}"""
    edge = sql.column(f"{newest} LIMIT 2 OFFSET {_REACH - 1}", **where)
    return sql.column(select, **where, **given), edge[0] if len(edge) == 2 else None
