"""Jobs with steps, the time from a signal to its job, and the drain beside jobs that wait."""

import asyncio
import statistics
import time
from functools import partial

from tests.benchmarks import report, sql
from tests.benchmarks.service import Service, noops
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES


async def steps(stage):
    from tests.benchmarks.step_peers import absurd_rate, dbos_rate

    service, count = await Service(stage, "postgresql").start(), stage.size(2000)
    jobs = [{"kind": "three_steps", "args": {"n": n}} for n in range(count)]
    runs = {
        "this": partial(service.drain_rate, count, partial(service.bulk_rate, jobs)),
        "Absurd": partial(absurd_rate, stage, count),
        "DBOS": partial(dbos_rate, stage, count),
    }
    rates = await stage.medians(runs)
    for peer in ("Absurd", "DBOS"):
        yield report.compared("jobs of three steps, PostgreSQL", rates["this"], peer, rates[peer], 2)


async def _start_waiting(stage, service, names):
    await service.bulk_rate([{"kind": "waiting", "args": {"name": name}} for name in names])

    async def all_wait():
        return (await service.counts())["scheduled"] == len(names)

    await stage.until(all_wait, "the jobs to wait")


async def signals(stage):
    """From just before the signal's POST until the job's function is called, one signal at a time."""
    for database in stage.databases("postgresql"):
        service, sent = await Service(stage, database).start(), []
        await _start_waiting(stage, service, names := [f"paid/{n}" for n in range(stage.size(200))])
        for name in names:
            sent.append(time.time())
            await service.call("/v1/signals", {"name": name})
            await asyncio.sleep(0.05)
        await service.wait_for_successes(len(names))
        began = sql.rows(service.database_url, "SELECT result FROM queue_ended ORDER BY seq")
        waits = [1000 * (float(at) - then) for (at,), then in zip(began, sent, strict=True)]
        measure = f"from a signal to its job's start, 95th percentile, {DATABASES[database]}"
        yield report.bounded(measure, statistics.quantiles(waits, n=20)[-1], "ms", 100)


def _multiply_the_waiting_job(url, copies):
    new_id = "md5(n::text)"
    sql.multiply(url, "queue_requests", "true", copies, seq="seq + n", id=new_id)
    sql.multiply(url, "queue_pending", "true", copies, seq="seq + n")
    sql.multiply(url, "queue_steps", "true", copies, job_id=new_id)
    sql.multiply(url, "queue_waits", "true", copies, seq="seq + n", cause=new_id)
    sql.rows(
        url,
        f"UPDATE queue_counts SET count = {copies + 1} WHERE status = 'scheduled' RETURNING 1",
    )
    sql.rows(url, f"SELECT setval('queue_job_seq', {copies + 100})")
    sql.rest(url)


async def beside_waiting_jobs(stage):
    services = {name: await Service(stage, "postgresql").start() for name in ("beside", "alone")}
    await _start_waiting(stage, services["beside"], ["paid"])
    waiting, count = stage.size(1_000_000), stage.size(20_000)
    await asyncio.to_thread(_multiply_the_waiting_job, services["beside"].database_url, waiting)
    runs = {
        name: partial(each.drain_rate, count, partial(each.bulk_rate, noops(count)))
        for name, each in services.items()
    }
    rates = await stage.medians(runs, BRIEF_REPEATS)
    measure = f"drain beside {waiting:,} waiting jobs, PostgreSQL"
    yield report.compared(measure, rates["beside"], "alone", rates["alone"], 0.9)


CASES = {"waiting-steps": steps, "waiting-signals": signals, "waiting-drain": beside_waiting_jobs}
