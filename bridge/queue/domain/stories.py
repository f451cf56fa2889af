"""Tells the story of a job: its steps, why it waits, what operators did, and the same for its children."""

import json

from bridge.jobs.messages import MESSAGES_QUEUE, destination_of
from bridge.queue.domain import validation
from bridge.queue.domain.holdups import holdups
from bridge.queue.storage import page_queries, step_reading
from bridge.queue.storage.audit_trail import actions_on
from bridge.queue.storage.filters import JobFilter, find_jobs
from bridge.queue.storage.reading import View, statuses_of, time_of
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Clock, current_time

_MOST_JOBS = 200  # in one answer
_MOST_STEPS = 2000
_DEEPEST = 20
_LONGEST_ERROR = 1000
_BEFORE_TYPE = '{"type":'  # how the arguments of a published message begin
_ENOUGH_FOR_A_TYPE = 2000  # characters of them
_ANONYMOUS = {"who": "an operator", "via": None, "subject": "the job", "filters": None, "count": None}


def story_of(sql: Sql, job_id: str, clock: Clock | None, *, for_submitter: bool) -> View:
    return _Teller(sql, current_time(sql, clock), for_submitter).tell(job_id)


def stories_under(sql: Sql, text: str, clock: Clock | None) -> View:
    """Of the jobs with that id, short id or correlation id. A child is shown in its parent's story."""
    found = find_jobs(sql, JobFilter(correlation_id=validation.storable(text)), _MOST_JOBS)
    named = [each["job_id"] for each in sql.dicts("job_names", seqs=found.seqs)] if found.jobs else []
    if not named and (job_id := page_queries.job_named(sql, text.lower())):
        named = [job_id]
    teller = _Teller(sql, current_time(sql, clock), for_submitter=False)
    roots = dict.fromkeys(_eldest(sql, job_id) for job_id in named)
    return {"stories": list(map(teller.tell, roots)), "cut": bool(found.next_cursor)}


def _eldest(sql: Sql, job_id: str) -> str:
    for _ in range(_DEEPEST):
        parent = sql.value("parent_of_job", seq=seq_of(job_id))
        if not parent or sql.value("id_of_job", seq=seq_of(parent)) != parent:
            break
        job_id = parent
    return job_id


class _Teller:
    """A submitter is shown no operator's name, and of a child only its kind and how it stands."""

    def __init__(self, sql: Sql, now: float, for_submitter: bool) -> None:
        self._sql, self._now, self._for_submitter = sql, now, for_submitter
        self._jobs_left, self._steps_left = _MOST_JOBS, _MOST_STEPS

    def tell(self, job_id: str, depth: int = 0) -> View:
        sql = self._sql
        job = page_queries.job_details(sql, job_id, _ENOUGH_FOR_A_TYPE)
        [ending] = statuses_of(sql, [job_id])
        is_message = job["queue"] == MESSAGES_QUEUE
        is_hidden = self._for_submitter and (depth > 0 or is_message)
        [page] = step_reading.step_pages(sql, [(job_id, 0)], results=False).values()
        steps = page["steps"][: self._steps_left]
        self._steps_left -= len(steps)
        children = find_jobs(sql, JobFilter(parent_id=job_id), max(1, self._jobs_left // 2))
        shown = children.seqs[: self._jobs_left if depth < _DEEPEST else 0]
        self._jobs_left -= len(shown)
        actions = [each | {"at": time_of(each["at"])} for each in actions_on(sql, job_id)]
        story = {
            **{name: job[name] for name in ("job_id", "kind", "status", "reason")},
            **{name: time_of(job[name]) for name in ("created_at", "ended_at")},
            "error": ending["error"] and ending["error"][:_LONGEST_ERROR],
            "error_type": ending["error_type"],
            "holdups": [each["text"] for each in holdups(sql, job, self._now)],
            "destination": destination_of(job["kind"]) if is_message else None,
            "message_type": json.JSONDecoder().raw_decode(job["args"], len(_BEFORE_TYPE))[0]
            if is_message
            else None,
            "steps": list(map(step_reading.without_childs_id, steps)) if self._for_submitter else steps,
            "actions": [each | _ANONYMOUS for each in actions] if self._for_submitter else actions,
            "children": [self.tell(each["job_id"], depth + 1) for each in sql.dicts("job_names", seqs=shown)],
            "cut": bool(
                page["more"] or page["steps"] != steps or children.next_cursor or shown != children.seqs
            ),
        }
        return story | (dict.fromkeys(("job_id", "error", "reason", "message_type")) if is_hidden else {})
