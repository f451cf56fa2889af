"""`sbridge run` between a bus 5 ms away and a target that answers in 20 ms, with the ledger on."""

import asyncio
import random
import statistics
import time
from functools import partial

from tests.benchmarks import node_peer, report, sql
from tests.benchmarks.bus import open_bus, open_session_bus
from tests.benchmarks.raw_http import Target
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require

TARGET_DELAY = 0.02
# The last rule matches, and rebuilds each message. Targets are checked by the producer's correlation id.
_RULES = """
[routes.orders]
correlation_from = "correlation_id"

[[routes.orders.rules]]
when = { type = ["OrderViewed", "Cart*"] }
ignore = true

[[routes.orders.rules]]
when = { payload.kind = "noop" }
kind = "noop"
args = { order = "{payload.args}", label = "order {payload.args.n}", tenant = "{property.tenantId?}" }
"""


def start_bridge(stage, bus, url, ledger, *, tick=1000, posts=64, bulk=False, routes=None):
    return stage.start(
        "run",
        **bus.settings,
        BRIDGE_DATABASE_URL=ledger,
        BRIDGE_ROUTES_FILE=routes and stage.new_file("routes.toml", routes),
        BRIDGE_TARGET_URL=url,
        BRIDGE_TARGET_BULK_URL=f"{url}/bulk" if bulk else None,
        SERVICEBUS_DRAIN_MAX_MESSAGES=tick,
        SERVICEBUS_DRAIN_CONCURRENCY=posts,
        SERVICEBUS_DRAIN_CATCH_UP=True,
    )


async def _drain_rate(stage, bus, count, start):
    """`start(url)` gives a new process. It is timed from its first POST until the bus is empty."""
    correlations = await bus.fill(count)
    async with Target(TARGET_DELAY).serving() as target:
        process = start(target.url)
        await stage.until(lambda: len(target.posts) >= count, "every POST", every=0.01)
        await stage.until(bus.is_empty, "every settlement", every=0.01)
        seconds = time.perf_counter() - min(target.arrivals.values())
        await stage.stop(process)
    target.check(correlations)
    return count / seconds


async def bridge_rate(stage, bus, ledger, count, **shape):
    began = time.time()
    rate = await _drain_rate(stage, bus, count, lambda url: start_bridge(stage, bus, url, ledger, **shape))
    recorded = f"SELECT count(*) FROM bridge_correlations WHERE state = 'accepted' AND updated_at > {began}"
    require(sql.rows(ledger, recorded) == [(count,)], "the ledger did not record each message")
    return rate


async def _serial_rate(stage, bus):
    async with Target(TARGET_DELAY).serving() as target:
        return await bus.serial_rate(stage.size(60), target)


async def throughput(stage, *, messages, at_least, **shape):
    bus, [database] = await open_bus(stage), stage.databases("sqlite")
    runs = {
        "serial": partial(_serial_rate, stage, bus),
        "bridge": lambda: bridge_rate(
            stage, bus, stage.new_database(database), stage.size(messages), **shape
        ),
    }
    if shape.get("bulk"):
        runs["ceiling"] = partial(bus.ceiling_rate, stage.size(messages))
    rates = await stage.medians(runs)
    measure = f"{shape['tick']:,} a tick, {shape['posts']} POSTs, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["bridge"], "serial loop", rates["serial"], at_least)
    if shape.get("bulk"):
        yield report.compared(measure, rates["bridge"], "SDK alone", rates["ceiling"], 0.5)


async def against_node(stage):
    if missing := node_peer.missing_program():
        yield report.skipped(f"the forwarder on Microsoft's Node SDK needs {missing}, which is not installed")
        return
    bus, [database], count = await open_bus(stage), stage.databases("sqlite"), stage.size(10_000)
    start_peer = partial(node_peer.start, stage, bus, handlers=64)
    rates = await stage.medians(
        {
            "Node SDK": partial(_drain_rate, stage, bus, count, start_peer),
            "bridge": lambda: bridge_rate(stage, bus, stage.new_database(database), count, posts=64),
        }
    )
    measure = f"1,000 a tick, 64 POSTs, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["bridge"], "Node SDK, no ledger", rates["Node SDK"], 0.75)


async def short_sessions(stage):
    """The serial loop drains a queue without sessions, so it pays nothing for them."""
    plain, bus = await open_bus(stage, local=True), await open_session_bus(stage)
    [database], count = stage.databases("sqlite"), stage.size(2000)
    rates = await stage.medians(
        {
            "serial": partial(_serial_rate, stage, plain),
            "bridge": lambda: bridge_rate(stage, bus, stage.new_database(database), count, tick=50, posts=16),
        }
    )
    measure = f"sessions of one message, 50 a tick, 16 POSTs, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["bridge"], "serial loop", rates["serial"], 4)


async def with_rules(stage):
    bus, [database] = await open_bus(stage), stage.databases("sqlite")

    def rate(routes):
        return bridge_rate(stage, bus, stage.new_database(database), stage.size(5000), routes=routes)

    rates = await stage.medians(
        {"rules": partial(rate, _RULES), "no rules": partial(rate, None)}, BRIEF_REPEATS
    )
    measure = f"a route with rules, 1,000 a tick, 64 POSTs, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["rules"], "no rules", rates["no rules"], 0.9)


async def lone_message(stage):
    bus, [database] = await open_bus(stage), stage.databases("sqlite")
    target = await stage.props.enter_async_context(Target(TARGET_DELAY).serving())
    await bus.require_empty()
    bridge = start_bridge(stage, bus, target.url, stage.new_database(database), tick=50, posts=16)
    pauses, correlations = random.Random(0), []

    async def milliseconds():
        await asyncio.sleep(pauses.uniform(0.05, 0.15))  # the bridge has settled the last one, and is idle
        sent = time.perf_counter()
        correlations.extend(await bus.send(1))
        arrived = await stage.until(lambda: target.arrivals.get(correlations[-1]), "the POST")
        return 1000 * (arrived - sent)

    async def p95():
        times = [await milliseconds() for _ in range(stage.size(40))]
        return statistics.quantiles(times, n=20, method="inclusive")[-1]

    await milliseconds()  # this one waits for the process to start
    figures = await stage.medians({"p95": p95})
    await stage.until(bus.is_empty, "the last settlement")
    await stage.stop(bridge)
    target.check(correlations)
    yield report.bounded("a lone message, send to POST, p95", figures["p95"], "ms", 100)


CASES = {
    "bridge-50": partial(throughput, messages=2000, at_least=8, tick=50, posts=16),
    "bridge-1000": partial(throughput, messages=5000, at_least=20, tick=1000, posts=64),
    "bridge-bulk": partial(throughput, messages=10_000, at_least=50, tick=1000, posts=64, bulk=True),
    "bridge-node": against_node,
    "bridge-sessions": short_sessions,
    "bridge-rules": with_rules,
    "bridge-lone": lone_message,
}
