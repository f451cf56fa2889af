"""A startup hook's context variables under `InProcessQueue`, which shares the worker's code for hooks."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from bridge import around_job, job, on_shutdown, on_startup
from bridge.jobs.declaring.hooks import declared_hooks
from bridge.testing import InProcessQueue

database = ContextVar("database", default="closed")


@job
def plain_query():
    return database.get()


@job
async def async_query():
    return database.get()


QUERIES = [plain_query, async_query]


@pytest.fixture(params=["plain", "async"])
def seen(request, monkeypatch):
    """Declares hooks, and gives what those after the startup hook have seen."""
    for name in vars(declared_hooks):
        monkeypatch.setitem(vars(declared_hooks), name, [])
    values, tokens = [], []

    def connect():
        tokens.append(database.set("open"))

    async def connect_async():
        connect()

    @around_job
    async def look(_):
        yield values.append(database.get())

    @on_shutdown
    async def disconnect():
        values.append(database.get())
        database.reset(tokens.pop())
        values.append(database.get())

    on_startup(connect if request.param == "plain" else connect_async)
    return values


def run_queries(queue):
    queue.client.submit_many([each.call() for each in QUERIES])
    return [each.job.result for each in queue.run_until_idle()]


def test_jobs_other_hooks_and_the_test_see_it_while_the_queue_is_open(seen):
    with InProcessQueue(QUERIES) as queue:
        assert (run_queries(queue), database.get()) == (["open"] * 2, "open")
    assert (seen, database.get()) == ([*["open"] * 3, "closed"], "closed")


@pytest.mark.anyio
async def test_they_see_it_in_an_async_test(seen):
    async with InProcessQueue(QUERIES) as queue:
        await queue.async_client.submit_many([each.call() for each in QUERIES])
        results = [each.job.result for each in await queue.run_until_idle_async()]
        assert (results, database.get()) == (["open"] * 2, "open")
    assert (seen, database.get()) == ([*["open"] * 3, "closed"], "closed")


def test_a_test_can_replace_it_and_its_other_threads_get_the_hooks_value(seen):
    with InProcessQueue(QUERIES) as queue, ThreadPoolExecutor() as threads:
        database.set("fake")
        assert run_queries(queue) == ["fake"] * 2
        assert threads.submit(run_queries, queue).result() == ["open"] * 2
