"""The list of jobs: filtered, searched by any id, and a page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

from bridge.jobs.selection import JobSelection
from bridge.queue.domain.bulk_actions import filter_of
from bridge.queue.storage import filters
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.filters import JobFilter
from bridge.queue.storage.reading import View
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Sql


class _SearchMeaning(NamedTuple):
    selection: JobSelection  # the filters that the text stands for
    named: Sequence[str] = ()  # the jobs whose id it is, or is part of
    next_cursor: int | None = None  # where to go on looking for such jobs


def read(sql: Sql, given: JobSelection, text: str, cursor: int | None) -> View:
    """`selection` is what a bulk action on this list sends. It is null if jobs are looked for by id."""
    selection, named, older = _resolve(sql, given, text, cursor) if text else _SearchMeaning(given)
    wanted = filter_of(selection)
    found = filters.find_jobs(sql, wanted, queries.PAGE_SIZE, cursor, queries.REACH)
    by_id = filters.matching(sql, list(map(seq_of, named)), filter_of(given))
    jobs = queries.summaries(sql, found.seqs + [job[0] for job in by_id])
    next_cursor = found.next_cursor or older
    total = None if cursor or next_cursor else len(jobs)
    if wanted.is_counted:
        total = filters.count_jobs(sql, wanted)
    lanes = sql.rows("lanes_in_use")
    return {
        "jobs": jobs,
        "total": total,
        "next_cursor": next_cursor,
        "selection": None if named or older else selection.model_dump(mode="json", exclude_none=True),
        "queues": sorted({queue for queue, _ in lanes}),
        "kinds": sorted({kind for _, kind in lanes}),
    }


def _resolve(sql: Sql, given: JobSelection, text: str, cursor: int | None) -> _SearchMeaning:
    """Decides what kind of id the text is."""
    correlated = given.model_copy(update={"correlation_id": text})
    if job_id := queries.job_named(sql, text.lower()):
        # A job's id may also be the correlation id of the jobs it submitted, which can fill many pages.
        return _SearchMeaning(correlated, [] if cursor else [job_id])
    if filters.find_jobs(sql, JobFilter(correlation_id=text), 1).jobs:
        return _SearchMeaning(correlated)
    if batch_id := queries.batch_named(sql, text.lower()):
        return _SearchMeaning(given.model_copy(update={"batch_id": batch_id}))
    return _SearchMeaning(correlated, *queries.jobs_starting(sql, text.lower(), cursor))
