"""From a message on the bus to a finished job: `sbridge up` beside an SDK loop that feeds Celery."""

import shutil
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from bridge import exact_json
from tests.benchmarks import report
from tests.benchmarks.bus import open_bus
from tests.benchmarks.fitting_cases import start_redis
from tests.benchmarks.stage import require
from tests.support.processes import BIN

_FOLDER = Path(__file__).parent
_LINE_BYTES = 10
_ROUTES = """
[routes.orders]
queue = "{entity}"
{events}
rules = [{{ when = {{ type = "OrderPlaced" }}, kind = "{kind}", args = "{{payload}}" }}]
"""


class Run(NamedTuple):
    rate: float
    cpu_ms: float  # for each job
    megabytes: float


def _families(processes):
    parents = [psutil.Process(each.popen.pid) for each in processes]
    return [member for each in parents for member in (each, *each.children(recursive=True))]


def _cpu_seconds(family):
    return {each: sum(each.cpu_times()[:2]) for each in family}


async def _run(stage, bus, count, size, start):
    """The messages wait before `start` is called. It is timed from the first finished job to the last."""
    async with stage.scene():
        await bus.require_empty()
        padding = "x" * (size - len(exact_json.dumps({"n": count, "padding": ""})))
        await bus.send_all(
            (exact_json.dumps({"n": n, "padding": padding}) for n in range(count)), size, "OrderPlaced"
        )
        done = stage.new_file("done", "")
        processes = await start(DONE_FILE=done, **bus.settings)
        before = await stage.until(lambda: done.stat().st_size // _LINE_BYTES, "the first job", every=0.005)
        began, used = time.perf_counter(), _cpu_seconds(_families(processes))
        await stage.until(lambda: done.stat().st_size >= count * _LINE_BYTES, "every job", every=0.02)
        seconds, family = time.perf_counter() - began, _families(processes)
        cpu = {
            each: 1000 * (now - used.get(each, 0)) / (count - before)
            for each, now in _cpu_seconds(family).items()
        }
        memory = {each: each.memory_info().rss / 1e6 for each in family}
        report.progress("    " + ", ".join(f"{cpu[each]:.3f} ms {memory[each]:.0f} MB" for each in family))
        await stage.until(bus.is_empty, "every settlement")
        for process in processes:
            await stage.stop(process)
        require(
            sorted(map(int, done.read_text().split())) == list(range(count)), "a job did not run exactly once"
        )
        return Run((count - before) / seconds, sum(cpu.values()), sum(memory.values()))


async def _start_up(stage, kind, events, **settings):
    events = 'response_queue = "benchmark-events"' if events else ""
    routes = stage.new_file(
        "routes.toml", _ROUTES.format(entity=stage.options.entity, kind=kind, events=events)
    )
    options = ("--routes", routes, "--jobs", _FOLDER / "whole_path_jobs.py", "--port", 0, "--page-port", 0)
    return [stage.start("up", *options, **settings)]


async def _start_peer(stage, **settings):
    redis, settings["PEER_BROKER"] = await start_redis(stage)
    options = ("--pool", "solo", "--without-mingle", "--without-gossip")
    worker = stage.spawn(
        BIN / "celery",
        "-A",
        "whole_path_peer",
        "worker",
        *options,
        PYTHONPATH=_FOLDER,
        PYTHONUNBUFFERED=1,
        **settings,
    )
    await stage.until(lambda: "[queues]" in worker.stdout, "Celery's worker")
    return [worker, stage.spawn(sys.executable, "-P", _FOLDER / "whole_path_peer.py", **settings), redis]


async def whole_path(stage, *, size=1024, messages=10_000, kind="plain", events=False, has_targets=False):
    """The peer is the same in every case: it has no async jobs, and no events."""
    if not shutil.which("redis-server"):
        yield report.skipped("Celery's broker needs redis-server, which is not installed")
        return
    run = partial(_run, stage, await open_bus(stage), stage.size(messages), size)
    starts = {"up": partial(_start_up, stage, kind, events), "peer": partial(_start_peer, stage)}
    ours, theirs = (
        await stage.medians({name: partial(run, start) for name, start in starts.items()})
    ).values()
    measure = f"{kind} jobs, {size:,} bytes{', events' * events}"
    yield report.compared(measure, ours.rate, "SDK and Celery", theirs.rate, 2 if has_targets else None)
    yield report.cost(
        f"{measure}: CPU for each",
        ours.cpu_ms,
        "SDK and Celery",
        theirs.cpu_ms,
        0.55 if has_targets else None,
    )
    if has_targets:
        yield report.bounded(
            f"{measure}: memory, beside {theirs.megabytes:.0f} MB", ours.megabytes, "MB", 400
        )


CASES = {
    "path": partial(whole_path, has_targets=True),
    "path-async": partial(whole_path, kind="awaited"),
    "path-events": partial(whole_path, events=True),
    "path-small": partial(whole_path, size=100),
    "path-20k": partial(whole_path, size=20_000, messages=5000),
    "path-200k": partial(whole_path, size=200_000, messages=1000),
}
