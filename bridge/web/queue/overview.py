"""The overview: counts, the oldest waiting jobs, the last hour and the live workers."""

from collections import Counter, defaultdict

from bridge.jobs.status import PENDING
from bridge.queue.storage import page_queries, reading
from bridge.queue.storage.reading import View
from bridge.queue.storage.sql import Sql

_MOST_ROWS = 100  # of queues, and of workers
_MOST_RUNNING = 10_000  # past this, they are not counted by worker


def read(sql: Sql, now: float) -> View:
    stats, oldest, ever = reading.stats(sql), _oldest_waiting(sql), Counter[str]()
    for _, outcome, count in reading.outcomes(sql):
        ever[outcome] += int(count)
    paused = set(stats["paused"])
    queues = [
        {"name": name, "jobs": counts, "paused": name in paused, "oldest": oldest.get(name)}
        for name, counts in stats["queues"].items()
    ]
    workers = page_queries.current_workers(sql, now, counted=stats["jobs"]["running"] <= _MOST_RUNNING)
    return {
        "jobs": stats["jobs"],
        "oldest": next(iter(oldest.values()), None),
        "queues": sorted(sorted(queues, key=_urgency)[:_MOST_ROWS], key=lambda queue: queue["name"]),
        "queue_count": len(queues),
        "minutes": _last_hour(sql, now),
        "ever": dict(ever),
        "workers": workers[:_MOST_ROWS],
        "worker_count": len(workers),
    }


def _urgency(queue: View) -> tuple[bool, int]:
    return not queue["paused"], -sum(queue["jobs"][status] for status in PENDING)


def _oldest_waiting(sql: Sql) -> dict[str, View]:
    """By queue, the job that has been due for longest. A scheduled job is not due, so it does not count."""
    oldest: dict[str, View] = {}
    for queue, job_id, due_since in sql.rows("longest_waiting_in_each_lane", reach=page_queries.REACH):
        oldest.setdefault(queue, {"job_id": job_id, "due_since": due_since})
    return oldest


def _last_hour(sql: Sql, now: float) -> list[View]:
    minutes = range(int(now // 60) - 59, int(now // 60) + 1)
    outcomes: dict[int, View] = defaultdict(dict)
    for minute, outcome, count in sql.rows("outcomes_by_minute", first=minutes[0]):
        outcomes[minute][outcome] = int(count)
    return [{"at": minute * 60, **outcomes[minute]} for minute in minutes]
