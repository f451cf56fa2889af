"""Celery as the target, published messages, the relay, and a user's test."""

import asyncio
import json
import shutil
import statistics
import time
from pathlib import Path

import sqlalchemy as sa

from bridge import call
from bridge.outbox import Outbox
from bridge.outbox.rows import open_engine
from bridge.testing import InProcessQueue
from tests.benchmarks import celery_app, jobs, report, sql
from tests.benchmarks.bus import open_bus
from tests.benchmarks.service import Service
from tests.benchmarks.stage import DATABASES, require
from tests.support.processes import free_port

_ROUTES = """
[routes.orders]
queue = "benchmark"

[[routes.orders.rules]]
kind = "publishing"
args = "{payload}"

[destinations.out]
queue = "published"
"""
_ROOT = Path(__file__).parents[2]


async def start_redis(stage):
    port = free_port()
    server = stage.spawn("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
    await stage.until(lambda: "Ready to accept" in server.stdout, "Redis")
    return server, f"redis://127.0.0.1:{port}"


async def to_celery(stage):
    """The bridge has its default settings, and catch-up."""
    if not shutil.which("redis-server"):
        yield report.skipped("Celery's broker needs redis-server, which is not installed")
        return
    bus, [database], count = await open_bus(stage), stage.databases("sqlite"), stage.size(5000)
    _, broker = await start_redis(stage)
    celery_app.app.conf.broker_url = broker
    redis = stage.props.enter_context(celery_app.app.connection_for_read()).default_channel.client

    async def forward(receiver, message):
        celery_app.noop.delay(**json.loads(b"".join(message.body))["args"])
        await receiver.complete_message(message)

    async def loop():
        rate = await bus.receive_rate(await bus.fill(count), 100, forward)
        redis.flushall()
        return rate

    async def bridge():
        await bus.fill(count)
        settings = {
            "BRIDGE_TARGET_CELERY_APP": celery_app.__name__,
            "SHOP_BROKER": broker,
            "PYTHONPATH": _ROOT,
        }
        ledger = stage.new_database(database)
        process = stage.start(
            "run", **bus.settings, **settings, BRIDGE_DATABASE_URL=ledger, SERVICEBUS_DRAIN_CATCH_UP=True
        )
        await stage.until(lambda: redis.llen("celery"), "the first task", every=0.005)
        began = time.perf_counter()
        await stage.until(lambda: redis.llen("celery") >= count, "every task", every=0.02)
        await stage.until(bus.is_empty, "every settlement", every=0.01)
        seconds = time.perf_counter() - began
        await stage.stop(process)
        require(redis.llen("celery") == count, "the bridge did not send each task exactly once")
        redis.flushall()
        return count / seconds

    rates = await stage.medians({"loop": loop, "bridge": bridge})
    measure = f"messages to Celery tasks, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["bridge"], "SDK and `delay`", rates["loop"], 1)


async def published(stage):
    """Timed from the first job's start until the bus has confirmed the last message."""
    for database in stage.databases():
        async with stage.scene():
            bus, service = await open_bus(stage, local=True), await Service(stage, database).start()
            settings = {
                "QUEUE_URL": service.url,
                "BRIDGE_ROUTES_FILE": stage.new_file("routes.toml", _ROUTES),
            }
            stage.start("run", **bus.settings, **settings)

            async def rate(service=service):
                count, before = stage.size(5000), (await service.counts())["succeeded"]
                await service.call("/v1/queues/default/pause")
                await service.bulk_rate([{"kind": "publishing", "args": {"n": n}} for n in range(count)])
                await service.call("/v1/queues/default/resume")
                await service.wait_for_successes(before + 2 * count)
                span = "SELECT max(ended_at) - min(started_at), max(attempt) FROM queue_jobs"
                [(seconds, attempts)] = sql.rows(service.database_url, f"{span} WHERE seq > {before}")
                require(attempts == 1, "a message was not sent exactly once")
                return count / seconds

            figure = (await stage.medians({"published": rate}))["published"]
        yield report.at_least(f"jobs that each publish a message, on {DATABASES[database]}", figure, 1000)


async def relayed(stage):
    outbox = Outbox(sa.MetaData())
    for database in stage.databases():
        async with stage.scene():
            service, url = await Service(stage, database).start(worker=False), stage.new_database(database)
            if database == "sqlite":
                await asyncio.to_thread(Path(sa.make_url(url).database).touch)
            outbox.table.create(engine := open_engine(url))
            stage.props.callback(engine.dispose)
            relay = stage.start("relay", "--database-url", url, QUEUE_URL=service.url)
            await stage.until(lambda relay=relay: "relay_started" in relay.stderr, "the relay")

            async def rate(service=service, engine=engine, url=url):
                count, before = stage.size(10_000), (await service.counts())["ready"]
                with engine.begin() as connection:
                    for n in range(count):
                        outbox.submit(connection, call("noop", {"n": n, "padding": "x" * 1000}))
                began = time.perf_counter()
                await stage.until(
                    lambda: not sql.rows(url, "SELECT 1 FROM sbridge_outbox LIMIT 1"), "the rows"
                )
                seconds = time.perf_counter() - began
                require(
                    (await service.counts())["ready"] == before + count, "a row was not relayed exactly once"
                )
                return count / seconds

            figure = (await stage.medians({"relayed": rate}))["relayed"]
        yield report.at_least(f"rows of 1 KB through the relay, on {DATABASES[database]}", figure, 1000)


async def in_process(stage):
    routes = stage.new_file("routes.toml", _ROUTES)

    def milliseconds():
        began = time.perf_counter()
        with InProcessQueue(jobs, routes=routes) as queue:
            queue.deliver({"n": 1})
            queue.run_until_idle()
        require(len(queue.published) == 1, "the job did not publish")
        return 1000 * (time.perf_counter() - began)

    times = await asyncio.to_thread(lambda: [milliseconds() for _ in range(stage.size(40))])
    yield report.bounded(
        "a test that opens InProcessQueue and delivers a message", statistics.median(times), "ms", 50
    )


CASES = {
    "fitting-celery": to_celery,
    "fitting-publish": published,
    "fitting-relay": relayed,
    "fitting-test": in_process,
}
