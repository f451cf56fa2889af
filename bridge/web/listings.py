"""The lists of keys, batches and recurring jobs."""

from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import View, batch_view, find_batches
from bridge.queue.storage.sql import Sql
from bridge.web.waiting import holders

_MOST_HOLDERS = 3


def keys(sql: Sql) -> View:
    busiest = sql.dicts("busiest_slots", limit=queries.PAGE_SIZE)
    held_by = holders(sql, [key["id"] for key in busiest], _MOST_HOLDERS)
    return {"keys": [{**key, "holders": held_by[key["id"]]} for key in busiest]}


def batches(sql: Sql, status: str | None, cursor: str | None) -> View:
    found, next_cursor = find_batches(sql, status, queries.PAGE_SIZE, cursor)
    views = [
        batch_view(batch, "null") | {"metadata": metadata[: queries.PREVIEW], "created_at": batch.created_at}
        for batch, metadata in found
    ]
    return {"batches": views, "next_cursor": next_cursor}


def recurring(sql: Sql) -> View:
    return {"recurring": sql.dicts("schedules")}
