"""The list of jobs: filtered, searched by job or correlation id, and a page at a time."""

from bridge.queue.storage import page_queries as queries
from bridge.queue.storage.reading import JobFilter, View, find_jobs, statuses_of
from bridge.queue.storage.records import seq_of
from bridge.queue.storage.sql import Sql


def read(sql: Sql, wanted: JobFilter, text: str, cursor: int | None) -> View:
    if text:
        seqs, reached = queries.search(sql, "seqs_by_correlation_id", text, wanted, cursor)
        # A job's id may also be the correlation id of the jobs it submitted.
        if statuses_of(sql, [text]) and (cursor is None or seq_of(text) < cursor):
            seqs = sorted({*seqs, *queries.matching(sql, [seq_of(text)], wanted)}, reverse=True)
    elif wanted.batch_id:
        seqs, reached = queries.search(sql, "seqs_by_batch", wanted.batch_id, wanted, cursor)
    else:
        seqs, reached = [seq for seq, _ in find_jobs(sql, wanted, queries.PAGE_SIZE + 1, cursor)], None
    lanes = sql.rows("lanes_in_use")
    return {
        "jobs": queries.summaries(sql, seqs[: queries.PAGE_SIZE]),
        "next_cursor": seqs[queries.PAGE_SIZE - 1] if len(seqs) > queries.PAGE_SIZE else reached,
        "queues": sorted({queue for queue, _ in lanes}),
        "kinds": sorted({kind for _, kind in lanes}),
    }
