"""`sbridge run` between a bus 5 ms away and a target that answers in 20 ms, with the ledger on."""

import asyncio
import random
import statistics
import time
from functools import partial
from typing import NamedTuple

import psutil

from tests.benchmarks import node_peer, report, sql
from tests.benchmarks.bus import open_bus, open_session_bus
from tests.benchmarks.raw_http import Target
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require
from tests.support.processes import BIN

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


class Drain(NamedTuple):
    rate: float
    cpu_ms: float  # for each message


def start_bridge(
    stage, bus, url, ledger, *, tick=1000, posts=64, bulk=False, routes=None, program=BIN / "sbridge"
):
    return stage.spawn(
        program,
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


async def _drain(stage, bus, count, start):
    """`start(url)` gives a new process. It is timed from its first POST until the bus is empty."""
    correlations = await bus.fill(count)
    async with Target(TARGET_DELAY).serving() as target:
        process = start(target.url)
        await stage.until(lambda: target.posts, "the first POST", every=0.005)
        times = psutil.Process(process.popen.pid).cpu_times
        before, used = len(target.posts), sum(times()[:2])
        await stage.until(lambda: len(target.posts) >= count, "every POST", every=0.01)
        await stage.until(bus.is_empty, "every settlement", every=0.01)
        seconds = time.perf_counter() - min(target.arrivals.values())
        used = sum(times()[:2]) - used
        await stage.stop(process)
    target.check(correlations)
    return Drain(count / seconds, 1000 * used / max(1, count - before))


async def bridge_rate(stage, bus, ledger, count, **shape):
    return (await _bridge_drain(stage, bus, ledger, count, **shape)).rate


async def _bridge_drain(stage, bus, ledger, count, **shape):
    began = time.time()
    drain = await _drain(stage, bus, count, lambda url: start_bridge(stage, bus, url, ledger, **shape))
    recorded = f"SELECT count(*) FROM bridge_correlations WHERE state = 'accepted' AND updated_at > {began}"
    require(sql.rows(ledger, recorded) == [(count,)], "the ledger did not record each message")
    return drain


async def _serial_rate(stage, bus):
    async with Target(TARGET_DELAY).serving() as target:
        return await bus.serial_rate(stage.size(60), target)


async def throughput(stage, *, messages, at_least, **shape):
    bus, [database] = await open_bus(stage), stage.databases("sqlite")
    runs = {
        "serial": partial(_serial_rate, stage, bus),
        "bridge": lambda: _bridge_drain(
            stage, bus, stage.new_database(database), stage.size(messages), **shape
        ),
    }
    if shape.get("bulk"):
        runs["ceiling"] = partial(bus.ceiling_rate, stage.size(messages))
    rates = await stage.medians(runs)
    measure = f"{shape['tick']:,} a tick, {shape['posts']} POSTs, ledger on {DATABASES[database]}"
    yield report.compared(measure, rates["bridge"].rate, "serial loop", rates["serial"], at_least)
    yield report.Row(f"{measure}: CPU for each", f"{rates['bridge'].cpu_ms:.2f} ms")
    if shape.get("bulk"):
        yield report.compared(measure, rates["bridge"].rate, "SDK alone", rates["ceiling"], 0.5)


async def against_node(stage):
    if missing := node_peer.missing_program():
        yield report.skipped(f"the forwarder on Microsoft's Node SDK needs {missing}, which is not installed")
        return
    bus, [database], count = await open_bus(stage), stage.databases("sqlite"), stage.size(10_000)
    start_peer = partial(node_peer.start, stage, bus, handlers=64)
    rates = await stage.medians(
        {
            "Node SDK": partial(_drain, stage, bus, count, start_peer),
            "bridge": lambda: _bridge_drain(stage, bus, stage.new_database(database), count, posts=64),
        }
    )
    measure = f"1,000 a tick, 64 POSTs, ledger on {DATABASES[database]}"
    theirs, ours = rates.values()
    yield report.compared(measure, ours.rate, "Node SDK, no ledger", theirs.rate, 0.75)
    yield report.cost(f"{measure}: CPU for each", ours.cpu_ms, "Node SDK, no ledger", theirs.cpu_ms)


async def against_earlier(stage):
    if not stage.options.against:
        yield report.skipped("an earlier version needs --against")
        return
    bus, [database] = await open_bus(stage), stage.databases("sqlite")

    def drain(program):
        return _bridge_drain(stage, bus, stage.new_database(database), stage.size(10_000), program=program)

    runs = {"this": partial(drain, BIN / "sbridge"), "earlier": partial(drain, stage.options.against)}
    ours, earlier = (await stage.medians(runs)).values()
    yield report.compared("64 single POSTs", ours.rate, "earlier", earlier.rate)
    yield report.cost("64 single POSTs: CPU for each", ours.cpu_ms, "earlier", earlier.cpu_ms, 0.7)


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
    "bridge-against": against_earlier,
    "bridge-sessions": short_sessions,
    "bridge-rules": with_rules,
    "bridge-lone": lone_message,
}
