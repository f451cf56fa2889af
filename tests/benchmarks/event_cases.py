"""Status events beside a drain at full speed, whose jobs have all ended when they are first polled."""

import asyncio
import os
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from aiohttp import web

from bridge import exact_json
from tests.benchmarks import report, sql
from tests.benchmarks.bridge_cases import TARGET_DELAY
from tests.benchmarks.bus import open_bus
from tests.benchmarks.stage import DATABASES, require

_ACCEPTED = "SELECT min(queued_at), max(queued_at) FROM bridge_events WHERE status = 'accepted'"
_TOTALS = "SELECT count(*), max(published_at - queued_at) FROM bridge_events"
_LEFT = (
    "SELECT 1 FROM bridge_watches UNION ALL SELECT 1 FROM bridge_events WHERE published_at IS NULL LIMIT 1"
)


def _accepted():
    job_id = os.urandom(16).hex()
    return {"code": 202, "job_id": job_id, "outcome": "created", "status_url": f"/v1/jobs/{job_id}"}


@asynccontextmanager
async def _target(*, bulk):
    """Gives its URL. With `bulk` it offers statuses in bulk, as our queue does."""
    link = {"Link": '</v1/jobs/statuses>; rel="statuses"'} if bulk else {}

    async def answer(request):
        content, status = await request.read(), 200
        match request.path.rpartition("/")[2]:
            case "jobs":
                reply, status = _accepted(), 202
            case "bulk":
                reply = {"results": [_accepted() for _ in exact_json.loads(content)["jobs"]]}
            case "statuses":
                job_ids = exact_json.loads(content)["job_ids"]
                reply = {"jobs": [{"job_id": each, "status": "succeeded"} for each in job_ids]}
            case _:
                reply = {"status": "succeeded"}
        await asyncio.sleep(TARGET_DELAY)
        body = exact_json.dumps(reply)
        return web.Response(body=body, status=status, headers=link, content_type="application/json")

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1/jobs"
    finally:
        await runner.cleanup()


async def _drain(stage, ledger, count, replicas, bulk):
    bus = await open_bus(stage, local=True)
    await bus.fill(count)
    url = await stage.props.enter_async_context(_target(bulk=bulk))
    for _ in range(replicas):
        stage.start(
            "run",
            **bus.settings,
            SERVICEBUS_RESPONSE_QUEUE="events",
            SERVICEBUS_DRAIN_MAX_MESSAGES=1000,
            SERVICEBUS_DRAIN_CONCURRENCY=64,
            SERVICEBUS_DRAIN_CATCH_UP=True,
            BRIDGE_DATABASE_URL=ledger,
            BRIDGE_TARGET_URL=url,
            BRIDGE_TARGET_BULK_URL=f"{url}/bulk" if bulk else None,
        )
    await stage.until(bus.is_empty, "every settlement", every=0.2)
    await stage.until(lambda: not sql.rows(ledger, _LEFT), "every event", every=0.2)


async def keeping_pace(stage, *, messages, bulk, under):
    """The targets are counts, which a slow machine does not change: it slows the drain as much."""
    count = stage.size(messages)
    for database in stage.databases():
        replicas = 2 if database == "postgresql" else 1
        async with stage.scene():
            ledger = stage.new_database(database)
            await _drain(stage, ledger, count, replicas, bulk)
            [(began, drained)] = sql.rows(ledger, _ACCEPTED)
            [(events, longest_wait)] = sql.rows(ledger, _TOTALS)
            [(awaited,)] = sql.rows(ledger, f"SELECT count(*) FROM bridge_events WHERE queued_at > {drained}")
            largest = sql.largest_outbox(ledger)
        require(events == 2 * count, "each message did not get exactly two events")
        shape = f"{'bulk' if bulk else '64'} POSTs, {replicas} on {DATABASES[database]}"
        beside = f"drain: {count / (drained - began):,.0f}/s; longest wait: {longest_wait:.1f} s"
        yield replace(report.bounded(f"largest outbox, {shape}", largest, "events", under), beside=beside)
        yield report.bounded(f"endings awaited when the drain ends, {shape}", awaited, "jobs", under)


CASES = {
    "events-single": partial(keeping_pace, messages=20_000, bulk=False, under=4000),
    "events-bulk": partial(keeping_pace, messages=50_000, bulk=True, under=20_000),
}
