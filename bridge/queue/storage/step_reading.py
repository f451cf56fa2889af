"""Reads a job's steps and children, in the form in which the API returns them."""

from collections.abc import Iterable

from msgspec import Raw

from bridge import exact_json
from bridge.jobs.steps import MAX_RESULT_BYTES, MOST_CHILDREN_SHOWN
from bridge.queue.storage.filters import JobFilter, find_jobs
from bridge.queue.storage.reading import View, expect_job, time_of
from bridge.queue.storage.records import StepRow
from bridge.queue.storage.sql import Sql


def step_view(step: StepRow) -> View:
    times = {name: time_of(getattr(step, name)) for name in ("until", "created_at", "ended_at")}
    plain = ("position", "type", "name", "number", "status", "child_id", "child_kind", "attempt")
    return (
        {name: getattr(step, name) for name in plain} | times | {"result": step.result and Raw(step.result)}
    )


def step_pages(
    sql: Sql, starts: Iterable[tuple[str, int]], *, results: bool = True
) -> dict[tuple[str, int], View]:
    """For each job's id and position, the `steps` after that, and whether `more` follow."""
    pages: dict[tuple[str, int], View] = {start: {"steps": [], "more": False} for start in starts}
    keys = exact_json.dumps(list(pages)).decode()
    for *step, after, more in sql.rows("step_pages", keys=keys, size=MAX_RESULT_BYTES, results=results):
        page = pages[step[0], after]
        page["steps"].append(step_view(StepRow(*step)))
        page["more"] = bool(more)
    return pages


def children_of(sql: Sql, job_id: str) -> list[View]:
    """The latest ones, oldest first."""
    seqs = find_jobs(sql, JobFilter(parent_id=job_id), MOST_CHILDREN_SHOWN).seqs
    return sql.dicts("job_names", seqs=seqs) if seqs else []


def without_childs_id(step: View) -> View:
    return step | {"child_id": None, "name": step["child_kind"] or step["name"]}


def list_steps(sql: Sql, job_id: str, cursor: int, *, results: bool, for_submitter: bool) -> View:
    """A submitter is shown no result, and no id that would let it read a child."""
    expect_job(sql, job_id)
    [page] = step_pages(sql, [(job_id, cursor)], results=results and not for_submitter).values()
    steps, children = page["steps"], children_of(sql, job_id)
    if for_submitter:
        steps, children = list(map(without_childs_id, steps)), [each | {"job_id": None} for each in children]
    return {
        "steps": steps,
        "children": children,
        "next_cursor": str(steps[-1]["position"]) if page["more"] else None,
    }
