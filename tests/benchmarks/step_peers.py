"""Absurd and DBOS, each running async workflows of three steps that do nothing, with 200 at a time.

Each drain is timed by its own database, from the first start to the last finish.
"""

import asyncio

from absurd_sdk import AsyncAbsurd
from absurdctl import BUNDLED_SCHEMA_SQL
from dbos import DBOS, DBOSClient

from tests.benchmarks import sql
from tests.benchmarks.jobs import nothing
from tests.benchmarks.service import WORKER_CONCURRENCY
from tests.benchmarks.stage import require

_ABSURD_WORKERS = 8  # each has one connection, so a single one would be slower


async def absurd_rate(stage, count):
    url = stage.new_database("postgresql")
    with sql.connect(url) as connection:
        connection.execute(BUNDLED_SCHEMA_SQL)
    apps = [AsyncAbsurd(url) for _ in range(_ABSURD_WORKERS)]

    async def three_steps(_params, context):
        for name in "abc":
            await context.step(name, nothing)

    for app in apps:
        app.register_task("three_steps")(three_steps)
    await apps[0].create_queue()
    for n in range(count):
        await apps[0].spawn("three_steps", {"n": n})
    sql.rest(url)
    done = "SELECT count(*), extract(epoch FROM max(completed_at) - min(started_at)) FROM absurd.r_default"
    working = asyncio.gather(*(app.start_worker(concurrency=WORKER_CONCURRENCY // len(apps)) for app in apps))
    rate = await _rate(stage, url, f"{done} WHERE state = 'completed'", count)
    for app in apps:
        app.stop_worker()
    await working
    for app in apps:
        await app.close()
    return rate


async def dbos_rate(stage, count):
    url = stage.new_database("postgresql")
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step(name="nothing")(nothing)

    @DBOS.workflow(name="three_steps")
    async def three_steps(n):
        for _ in "abc":
            await step()

    def fill_and_start():
        """In a thread, or DBOS would take over the benchmarks' event loop."""
        DBOS.launch()
        client = DBOSClient(system_database_url=url)
        for n in range(count):
            client.enqueue({"queue_name": "benchmark", "workflow_name": "three_steps"}, n)
        client.destroy()
        sql.rest(url)
        DBOS.register_queue("benchmark", worker_concurrency=WORKER_CONCURRENCY, polling_interval_sec=0.05)

    done = "SELECT count(*), (max(updated_at) - min(started_at_epoch_ms)) / 1000.0 FROM dbos.workflow_status"
    try:
        await asyncio.to_thread(fill_and_start)
        return await _rate(stage, url, f"{done} WHERE status = 'SUCCESS'", count)
    finally:
        await asyncio.to_thread(DBOS.destroy, destroy_registry=True)


async def _rate(stage, url, query, count):
    async def finished():
        return (await asyncio.to_thread(sql.rows, url, query))[0][0] >= count

    await stage.until(finished, "a peer's workflows", every=0.5)
    [(done, seconds)] = sql.rows(url, query)
    require(done == count, "a peer doubled a workflow")
    return count / float(seconds)
