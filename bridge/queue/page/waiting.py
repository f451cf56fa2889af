"""Why a pending job has not started."""

import orjson

from bridge.jobs.wire import PENDING, Status
from bridge.queue.page.rows import views
from bridge.queue.reading import View, paused_queues
from bridge.queue.storage.records import parse_policies
from bridge.queue.storage.schema import IN_A_SLOT, RATE_LIMITED
from bridge.queue.storage.sql import Sql

_MOST_AHEAD = 10_000  # the line is counted no further
_MOST_HOLDERS = 10

_HOLDERS = f"""
    SELECT job.slot, job.id AS job_id, job.kind, job.status
    FROM texts(:slots) AS wanted CROSS JOIN queue_jobs job WHERE job.seq IN each[
        SELECT seq FROM queue_jobs WHERE {IN_A_SLOT} AND slot = wanted.value AND status = :status
        ORDER BY priority, seq LIMIT :most]
    ORDER BY job.seq"""
_IN_ITS_SLOT = f"{IN_A_SLOT} AND slot = :slot AND status = 'blocked'"
_IN_ITS_LANE = f"{RATE_LIMITED} AND rate_key = :rate_key AND queue = :queue AND kind = :kind"


def causes(sql: Sql, job: View, now: float) -> list[View]:
    if job["status"] not in PENDING:
        return []
    paused = [{"cause": "paused"}] if job["queue"] in paused_queues(sql) else []
    if job["status"] == Status.SCHEDULED:
        return [{"cause": _put_off_by(job, now), "until": job["due_at"]}, *paused]
    if job["status"] == Status.BLOCKED:
        return _concurrency(sql, job) + paused
    return _rate_limit(sql, job, now) + paused or [{"cause": "worker"}]


def holders(sql: Sql, slots: list[str], most: int) -> dict[str, list[View]]:
    """The jobs that hold each of these concurrency keys, running ones first."""
    found: dict[str, list[View]] = {slot: [] for slot in slots}
    for status in ("running", "ready"):
        for job in views(sql, _HOLDERS, slots=slots, status=status, most=most):
            found[job.pop("slot")].append(job)
    return {slot: jobs[:most] for slot, jobs in found.items()}


def _put_off_by(job: View, now: float) -> str:
    if job["attempt"]:
        return "retry"
    policy = parse_policies(job["policies"]).coalesce
    return "debounce" if policy and policy.debounce and job["due_at"] <= now + policy.debounce else "delay"


def _concurrency(sql: Sql, job: View) -> list[View]:
    select = 'SELECT "group", "key", "limit", held FROM queue_slots WHERE id = :slot'
    [held_by] = holders(sql, [job["slot"]], _MOST_HOLDERS).values()
    line = {"holders": held_by, **_place(sql, job, _IN_ITS_SLOT)}
    return [{"cause": "concurrency", **slot, **line} for slot in views(sql, select, slot=job["slot"])]


def _rate_limit(sql: Sql, job: View, now: float) -> list[View]:
    select = 'SELECT "group", "key", "limit", per, starts FROM queue_rates WHERE id = :id'
    for rate in views(sql, select, id=job["rate_key"]):
        place = _place(sql, job, _IN_ITS_LANE)
        until = _earliest_start(orjson.loads(rate.pop("starts")), rate, place["ahead"], now)
        if until > now:
            return [{"cause": "rate_limit", "until": until, **rate, **place}]
    return []


def _earliest_start(starts: list[tuple[float, int]], rate: View, ahead: int, now: float) -> float:
    """A job can start one window after the start that is `limit` before its own."""
    per: float = rate["per"]
    windows, place = divmod(ahead, int(rate["limit"]))
    back = rate["limit"] - place
    for at, count in reversed(starts):
        if (back := back - count) <= 0:
            return max(at + per, now) + windows * per
    return now + windows * per


def _place(sql: Sql, job: View, line: str) -> View:
    select = f"""SELECT count(*) FROM (
        SELECT 1 FROM queue_jobs WHERE {line} AND (priority, seq) < (:priority, :seq)
        ORDER BY priority, seq LIMIT {_MOST_AHEAD}) AS ahead"""
    ahead = sql.value(select, **job)
    return {"ahead": ahead, "or_more": ahead == _MOST_AHEAD}
