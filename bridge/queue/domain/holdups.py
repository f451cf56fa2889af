"""Why a pending job has not started, or a cancelled one has not stopped, and what to do about it.

Each holdup has a `cause` and a `text`, which holds none of the users' data. Some have further details.
"""

from bridge import exact_json
from bridge.jobs.messages import MESSAGES_QUEUE, destination_of
from bridge.jobs.status import PENDING, Status
from bridge.queue.domain.lifecycle import CANNOT_INTERRUPT
from bridge.queue.domain.waits import NEVER
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View, paused_queues
from bridge.queue.storage.records import parse_policies
from bridge.queue.storage.sql import Sql
from bridge.time_formats import format_duration

_MOST_HOLDERS = 10
_TEXTS = {
    "delay": "It is scheduled, and falls due {when}.",
    "debounce": "It is debounced, and falls due {when}, unless another call delays it.",
    "max_wait": "It is debounced, and falls due {when}, which is as late as max_wait allows.",
    "retry": "Its last attempt failed. The next falls due {when}.",
    "rerun": "Its last attempt did not count as a failure. The next falls due {when}.",
    "sleep": "It sleeps, and goes on {when}.",
    "wait": "It waits for {what}, and goes on {when} at the latest.",
    "endless_wait": "It waits for {what}, with no timeout.",
    "concurrency": "It is blocked, because its concurrency key has reached its limit ({limit:,}). {line}",
    "rate_limit": "Its rate limit of {limit:,} in {per:g} s lets it start {when} at the earliest. {line}",
    "paused": "Its queue is paused. Resume it on the page, or with `sbridge jobs queue resume`.",
    "ready": "It is ready. {workers:,} live worker(s) can take it when its turn comes and one has room.",
    "no_worker": "No worker is live. Start one with `sbridge work`.",
    "no_worker_for_kind": "No live worker takes the kind {kind}. Start one whose jobs include it.",
    "no_worker_for_queue": "No live worker takes the kind {kind} from the queue {queue}. Start one.",
    "no_bridge": "No live bridge has the destination {destination}. Add it to a bridge's routes file.",
    "cancel_unheard": "Its worker has not called since the cancel. Unless it does, the job ends {when}.",
    "cancel_heard": "Its worker has been told of the cancel, and the job has not stopped yet.",
    "cancel_stuck": (
        "The cancel cannot interrupt it, so it ends when its process has finished its other jobs. "
        "A job stops sooner if it checks `current_job().cancelled`."
    ),
}


def holdups(sql: Sql, job: View, now: float) -> list[View]:
    """`job` is a row of `job_details`."""
    return [each | {"text": _text(each, job, now)} for each in _causes(sql, job, now)]


def holders(sql: Sql, slots: list[str], most: int) -> dict[str, list[View]]:
    """The jobs that hold each of these concurrency keys, running ones first."""
    found: dict[str, list[View]] = {slot: [] for slot in slots}
    for query in ("running_slot_holders", "pending_slot_holders"):
        for job in sql.dicts(query, slots=slots, most=most):
            found[job.pop("slot")].append(job)
    return {slot: jobs[:most] for slot, jobs in found.items()}


def _text(holdup: View, job: View, now: float) -> str:
    left = holdup.get("until", now) - now
    line = "It is next in line." if holdup.get("ahead") == 0 and not holdup["or_more"] else ""
    if ahead := holdup.get("ahead"):
        jobs = "1 job is" if ahead == 1 else f"{ahead:,} jobs are"
        line = f"{'At least ' if holdup['or_more'] else ''}{jobs} ahead of it."
    names = {"kind": job["kind"], "queue": job["queue"], "destination": destination_of(job["kind"])}
    when = f"in {format_duration(left)}" if left >= 1 else "now"
    return _TEXTS[holdup["cause"]].format(**holdup, **names, when=when, line=line).strip()


def _causes(sql: Sql, job: View, now: float) -> list[View]:
    if job["status"] == Status.RUNNING and job["cancelling"]:
        return [_cancel(sql, job)]
    if job["status"] not in PENDING:
        return []
    paused = [{"cause": "paused"}] if job["queue"] in paused_queues(sql) else []
    if job["status"] == Status.SCHEDULED:
        return [
            _wait(job) if job["waits_for"] else {"cause": _delay(job, now), "until": job["due_at"]},
            *paused,
        ]
    live = queries.live_workers(sql, now)
    of_kind = [each for each in live if queries.takes(each, None, job["kind"])]
    able = [each for each in of_kind if queries.takes(each, job["queue"], job["kind"])]
    missing = "no_worker_for_queue" if of_kind else "no_worker_for_kind" if live else "no_worker"
    no_worker = [] if able else [{"cause": "no_bridge" if job["queue"] == MESSAGES_QUEUE else missing}]
    if job["status"] == Status.BLOCKED:
        return _concurrency(sql, job) + no_worker + paused
    return (no_worker or _rate_limit(sql, job, now)) + paused or [{"cause": "ready", "workers": len(able)}]


def _cancel(sql: Sql, job: View) -> View:
    """A worker that is alive renews the lease, so only a silent one's lease will end."""
    if job["reason"] == CANNOT_INTERRUPT:
        return {"cause": "cancel_stuck"}
    if any(
        each["name"] == job["worker"] and each["seen_at"] > job["cancelled_at"]
        for each in queries.workers(sql)
    ):
        return {"cause": "cancel_heard"}
    return {"cause": "cancel_unheard", "until": job["due_at"]}


def _wait(job: View) -> View:
    waits_for = exact_json.loads(job["waits_for"])
    what = " or ".join(
        words for name, words in (("signals", "a signal"), ("children", "a child")) if waits_for[name]
    )
    if job["due_at"] >= NEVER:
        return {"cause": "endless_wait", "what": what}
    return {"cause": "wait" if what else "sleep", "what": what, "until": job["due_at"]}


def _delay(job: View, now: float) -> str:
    if job["attempt"]:
        return "rerun" if job["reason"] or not job["failures"] else "retry"  # only a failure leaves no reason
    policy = parse_policies(job["policies"]).coalesce
    if not (policy and policy.debounce) or job["due_at"] > now + policy.debounce + 0.001:
        return "delay"
    is_latest = policy.max_wait is not None and job["due_at"] > job["created_at"] + policy.max_wait - 0.001
    return "max_wait" if is_latest else "debounce"


def _concurrency(sql: Sql, job: View) -> list[View]:
    [held_by] = holders(sql, [job["slot"]], _MOST_HOLDERS).values()
    line = {"holders": held_by, **queries.place_in_line(sql, job, "ahead_in_slot")}
    return [{"cause": "concurrency", **slot, **line} for slot in sql.dicts("slot_details", slot=job["slot"])]


def _rate_limit(sql: Sql, job: View, now: float) -> list[View]:
    for rate in sql.dicts("rate_details", id=job["rate_key"]):
        place = queries.place_in_line(sql, job, "ahead_in_rate") | {"or_more": True}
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
