"""What each process takes: resident memory under load, and CPU at rest. These run once, on the local bus."""

import asyncio
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from tests.benchmarks import report, sql
from tests.benchmarks.bridge_cases import start_bridge
from tests.benchmarks.bus import job_body, open_bus
from tests.benchmarks.raw_http import Target
from tests.benchmarks.service import Service
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require
from tests.support.processes import BIN

_LARGEST_BODY = 16 * 2**20
_IDLE_ROUTES = 20
_SLOW_TARGET_SECONDS = 2  # so that large bodies pile up in the bridge


def _processes(bridge, service=None):
    found = {"bridge": psutil.Process(bridge.popen.pid)}
    if service:
        supervisor = psutil.Process(service.worker.popen.pid)
        [worker] = supervisor.children()
        found |= {
            "queue": psutil.Process(service.process.popen.pid),
            "supervisor": supervisor,
            "worker": worker,
        }
    return found


@contextmanager
def _sampling(processes):
    """Gives each process's resident megabytes, read every 20 ms."""
    samples = defaultdict(list)

    async def keep_sampling():
        while True:
            for name, process in processes.items():
                samples[name].append(process.memory_info().rss / 1e6)
            await asyncio.sleep(0.02)

    task = asyncio.create_task(keep_sampling())
    try:
        yield samples
    finally:
        task.cancel()


def _growth(samples):
    """In percent, from the second quarter of the run to the last. The first is for warming up."""
    quarter = len(samples) // 4
    return 100 * (
        statistics.median(samples[-quarter:]) / statistics.median(samples[quarter : 2 * quarter]) - 1
    )


async def long_run(stage):
    bus, [kind], count = await open_bus(stage, local=True), stage.databases("sqlite"), stage.size(100_000)
    service = await Service(stage, kind).start()
    await bus.fill(count)
    bridge = start_bridge(stage, bus, f"{service.url}/v1/jobs", stage.new_database(kind), bulk=True)
    await service.wait_for_successes(1)
    with _sampling(_processes(bridge, service)) as samples:
        await service.wait_for_successes(count)
        await stage.until(bus.is_empty, "every settlement")
    jobs = sql.rows(service.database_url, "SELECT count(*), count(DISTINCT correlation_id) FROM queue_jobs")
    require(jobs == [(count, count)], "the messages did not make one job each")
    for name, each in samples.items():
        measure = f"{name}, {count:,} messages, {DATABASES[kind]}"
        yield report.bounded(f"{measure}: peak", max(each), "MB", 200)
        yield report.bounded(f"{measure}: growth", _growth(each), "%", 10)


async def large_bodies(stage):
    """Most bodies are one long text. A tenth are small records, which take far more memory to parse."""
    bus, count = await open_bus(stage, local=True), stage.size(70)
    room, record = _LARGEST_BODY - 1024, {"id": 12345, "name": "a record"}
    records = job_body([record] * (room // (len(job_body([record] * 2)) - len(job_body([record])))))
    text, correlations = job_body("x" * room), []
    for n in range(count):
        correlations += await bus.send(1, records if n % 10 == 9 else text)
    async with Target(_SLOW_TARGET_SECONDS).serving() as target:
        bridge = start_bridge(stage, bus, target.url, stage.new_database("sqlite"))
        with _sampling(_processes(bridge)) as samples:
            await stage.until(lambda: len(target.posts) >= count, "every POST")
            await stage.until(bus.is_empty, "every settlement", every=_SLOW_TARGET_SECONDS)
    target.check(correlations)
    yield report.bounded(f"bridge, {count} bodies of 16 MiB: peak", max(samples["bridge"]), "MB", 1000)


async def idle(stage):
    """With default settings, after one message has gone all the way."""
    processes = {}
    for kind in stage.databases():
        bus, service = await open_bus(stage, local=True), await Service(stage, kind).start()
        settings = {
            "BRIDGE_TARGET_URL": f"{service.url}/v1/jobs",
            "BRIDGE_DATABASE_URL": service.database_url,
        }
        if kind == "sqlite":
            settings["BRIDGE_DATABASE_URL"] = stage.new_database(kind)
        bridge = stage.start("run", **bus.settings, **settings)
        await bus.fill(1)
        await service.wait_for_successes(1)
        processes |= {
            f"{name}, {DATABASES[kind]}": each for name, each in _processes(bridge, service).items()
        }

    for name, percent in (await _cpu_at_rest(stage, processes)).items():
        yield report.bounded(f"idle {name}", percent, "% CPU", 2)


async def idle_routes(stage):
    """With default settings, once every route has connected."""
    routes = "".join(f'[routes.r{n}]\nqueue = "queue-{n}"\n' for n in range(_IDLE_ROUTES))
    bus, [kind] = await open_bus(stage, local=True), stage.databases("sqlite")
    bridge = stage.start(
        "run",
        **bus.settings,
        BRIDGE_ROUTES_FILE=stage.new_file("routes.toml", routes),
        BRIDGE_DATABASE_URL=stage.new_database(kind),
    )
    await stage.until(lambda: bridge.stderr.count("bus_connected") >= _IDLE_ROUTES, "every route to connect")
    processes, measure = _processes(bridge), f"{_IDLE_ROUTES} idle routes, {DATABASES[kind]}"
    with _sampling(processes) as samples:
        percent = (await _cpu_at_rest(stage, processes))["bridge"]
    yield report.bounded(measure, max(samples["bridge"]), "MB", 250)
    yield report.bounded(measure, percent, "% CPU", 5)


async def _cpu_at_rest(stage, processes):
    """Each process's use of one core, in percent."""

    def used():
        return {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}

    await asyncio.sleep(2)
    before, started = used(), time.monotonic()
    await asyncio.sleep(stage.size(20))
    return {name: 100 * (now - before[name]) / (time.monotonic() - started) for name, now in used().items()}


async def start_up(stage):
    if not stage.options.against:
        yield report.skipped("an earlier version needs --against")
        return

    async def milliseconds(*command):
        began = time.perf_counter()
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
        require(await process.wait() == 0, f"{command[0]} failed")
        return 1000 * (time.perf_counter() - began)

    folders = {"this": BIN, "earlier": Path(stage.options.against).parent}
    for program, *arguments in (("python", "-Pc", "from bridge import job"), ("sbridge", "--help")):
        runs = {name: partial(milliseconds, folder / program, *arguments) for name, folder in folders.items()}
        ours, earlier = (await stage.medians(runs, BRIEF_REPEATS)).values()
        yield report.cost(arguments[-1], ours, "earlier", earlier, 0.6)


MEMORY_CASES = {"memory-long": long_run, "memory-large": large_bodies}
IDLE_CASES = {"idle-cpu": idle, "idle-routes": idle_routes, "start-up": start_up}
