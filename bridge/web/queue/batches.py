"""The list of batches, and the view of one."""

from bridge.jobs.wire import ErrorCode
from bridge.queue.errors import ApiError
from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View, batch_view, find_batches
from bridge.queue.storage.records import BatchRow
from bridge.queue.storage.sql import Sql

_MOST_MEMBERS = 50_000  # how many members one view reads to tell how they ended

_Stored = tuple[BatchRow, str]  # a batch and its metadata


def listed(sql: Sql, status: str | None, text: str, cursor: str | None) -> View:
    if not text:
        found, next_cursor = find_batches(sql, status, queries.PAGE_SIZE, cursor)
    else:
        named = queries.batch_named(sql, text.lower())
        ids, next_cursor = ([named], None) if named else queries.batches_mentioning(sql, text, cursor)
        found = [each for each in _load(sql, ids) if status in (None, each[0].status)]
    previews = [(batch, metadata[: queries.PREVIEW]) for batch, metadata in found]
    return {"batches": _views(sql, previews), "next_cursor": next_cursor}


def read(sql: Sql, batch_id: str) -> View:
    for view in _views(sql, _load(sql, [batch_id])):
        return view
    raise ApiError(404, "no such batch", ErrorCode.BATCH_NOT_FOUND)


def _load(sql: Sql, ids: list[str]) -> list[_Stored]:
    return [(BatchRow(*row), metadata) for id in ids for *row, metadata in sql.rows("batch_view", id=id)]


def _views(sql: Sql, found: list[_Stored]) -> list[View]:
    """`ended` counts the members by the status that they have now, unless there are too many."""
    views, budget = [], _MOST_MEMBERS
    for batch, metadata in found:
        view, ended = batch_view(batch, "null"), None
        if view["total_jobs"] <= budget:
            budget -= view["total_jobs"]
            ended = {row[0]: int(row[1]) for row in sql.rows("ended_members_by_status", batch_id=batch.id)}
        times = {"created_at": batch.created_at, "ended_at": batch.ended_at}
        views.append(view | times | {"metadata": metadata, "ended": ended})
    return views
