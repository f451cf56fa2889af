"""Why a pending job has not started, or a cancelled one has not stopped."""

from bridge import exact_json
from bridge.jobs.messages import MESSAGES_QUEUE
from bridge.jobs.wire import PENDING, Status
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View, paused_queues
from bridge.queue.storage.records import parse_policies
from bridge.queue.storage.sql import Sql

_MOST_HOLDERS = 10


def causes(sql: Sql, job: View, now: float) -> list[View]:
    if job["status"] == Status.RUNNING and job["cancelling"]:
        seen = {each["name"]: each["seen_at"] for each in queries.workers(sql)}
        worker = job["worker"]
        return [{"cause": "cancel", "worker": worker, "seen_at": seen.get(worker), "until": job["due_at"]}]
    if job["status"] not in PENDING:
        return []
    paused = [{"cause": "paused"}] if job["queue"] in paused_queues(sql) else []
    if job["status"] == Status.SCHEDULED:
        return [{**_delay(job), "until": job["due_at"]}, *paused]
    live = queries.live_workers(sql, now)
    of_kind = [each for each in live if queries.takes(each, None, job["kind"])]
    able = [each for each in of_kind if queries.takes(each, job["queue"], job["kind"])]
    missing = (
        "bridge" if job["queue"] == MESSAGES_QUEUE else "queue" if of_kind else "kind" if live else "any"
    )
    no_worker = [] if able else [{"cause": "no_worker", "missing": missing}]
    if job["status"] == Status.BLOCKED:
        return _concurrency(sql, job) + no_worker + paused
    reasons = (no_worker or _rate_limit(sql, job, now)) + paused
    return reasons or [{"cause": "worker", "workers": len(able)}]


def holders(sql: Sql, slots: list[str], most: int) -> dict[str, list[View]]:
    """The jobs that hold each of these concurrency keys, running ones first."""
    found: dict[str, list[View]] = {slot: [] for slot in slots}
    for query in ("running_slot_holders", "pending_slot_holders"):
        for job in sql.dicts(query, slots=slots, most=most):
            found[job.pop("slot")].append(job)
    return {slot: jobs[:most] for slot, jobs in found.items()}


def _delay(job: View) -> View:
    """The debounce is named only if it gives exactly the job's time. Otherwise the job is just scheduled."""
    if job["waits_for"]:
        return {"cause": "wait"}
    if job["attempt"]:
        return {"cause": "rerun" if job["reason"] else "retry"}  # only a failure leaves no reason
    policy = parse_policies(job["policies"]).coalesce
    if not (policy and policy.debounce):
        return {"cause": "delay"}
    wait = job["due_at"] - job["created_at"]
    debounced = any(each and abs(wait - each) < 0.001 for each in (policy.debounce, policy.max_wait))
    return {"cause": "debounce"} if debounced else {"cause": "delay", "postponable": True}


def _concurrency(sql: Sql, job: View) -> list[View]:
    [held_by] = holders(sql, [job["slot"]], _MOST_HOLDERS).values()
    line = {"holders": held_by, **queries.place_in_line(sql, job, "ahead_in_slot")}
    return [{"cause": "concurrency", **slot, **line} for slot in sql.dicts("slot_details", slot=job["slot"])]


def _rate_limit(sql: Sql, job: View, now: float) -> list[View]:
    for rate in sql.dicts("rate_details", id=job["rate_key"]):
        place = queries.place_in_line(sql, job, "ahead_in_rate")
        until = _earliest_start(exact_json.loads(rate.pop("starts")), rate, place["ahead"], now)
        if until > now:
            return [{"cause": "rate_limit", "until": until, **rate, **place}]
    return []


def _earliest_start(starts: list[tuple[float, int]], rate: View, ahead: int, now: float) -> float:
    """A job can start `per` seconds after the job that is `limit` places ahead of it started."""
    per: float = rate["per"]
    windows, place = divmod(ahead, int(rate["limit"]))
    back = rate["limit"] - place
    for at, count in reversed(starts):
        if (back := back - count) <= 0:
            return max(at + per, now) + windows * per
    return now + windows * per
