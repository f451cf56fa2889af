"""How long the page's views take beside two million jobs and 50,000 dead letters."""

import asyncio
import math
import statistics
import time
from contextlib import closing

import httpx
from azure.servicebus import ServiceBusMessage

from bridge.drain.settings import load_routes
from bridge.localbus import LocalBus
from bridge.web.service.reading import USUAL_PACE
from bridge.web.service.state import RoutesSource
from tests.admin.helpers import bury
from tests.benchmarks import report, sql
from tests.benchmarks.service import Service
from tests.benchmarks.stage import DATABASES
from tests.support.bus import Bus
from tests.web.page_service import RunningPage

_TENANTS = 1000
_QUEUE_VIEWS = (
    *("overview", "tenants", "keys", "batches", "jobs"),
    *("jobs?status=blocked", "jobs?tenant=t7", "jobs?error_type=Rare", "jobs?search=nothing"),
)


def _milliseconds(url):
    """The median of three calls."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        httpx.get(url, timeout=60, trust_env=False).raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def _fill(stage, service, rows):
    """Three quarters are ready, and the others blocked. The tenants share them evenly."""
    url, job = service.database_url, {"kind": "noop", "tenant": "t", "concurrency": {}}
    await service.call("/v1/jobs/bulk", {"jobs": [job, job, {"kind": "noop", "tenant": "t"}]})
    await stage.stop(service.process)
    [(blocked,), (ready,)] = sql.rows(url, "SELECT seq FROM queue_pending ORDER BY seq LIMIT 2 OFFSET 1")
    for model, status, count, first in (
        (blocked, "blocked", rows // 4, 100),
        (ready, "ready", 3 * rows // 4, rows),
    ):
        tenant, seq = f"'t' || (n % {_TENANTS})", f"{first} + n"
        changed = {"seq": seq, "turn": seq, "tenant": tenant, "turn_of": tenant, "id": sql.random_id(url)}
        for table in ("queue_requests", "queue_pending"):
            sql.multiply(url, table, f"seq = {model}", count, **changed)
        with sql.connect(url) as connection:
            connection.execute(
                f"INSERT INTO queue_counts VALUES ('{status}', 'default', 'noop', -1, {count})"
            )
    sql.rest(url)


async def queue_views(stage):
    rows = stage.size(2_000_000)
    for kind in stage.databases():
        async with stage.scene():
            service = await Service(stage, kind).start(worker=False)
            await _fill(stage, service, rows)
            await service.start(worker=False)
            times = {view: _milliseconds(f"{service.url}/page/{view}") for view in _QUEUE_VIEWS}
            began = time.perf_counter()
            await service.call("/v1/jobs/cancel", {"all": True, "dry_run": True})
            report.progress(f"  {times}")
            where, slowest = f"{rows:,} jobs, {DATABASES[kind]}", max(times, key=times.get)
            yield report.bounded(f"the slowest view ({slowest}), {where}", times[slowest], "ms", 1000)
            yield report.bounded(f"counting all for a cancel, {where}", time.perf_counter() - began, "s", 15)


def _time_dead_letters(count, ledger):
    """The first reading is not paced here, or it would take eight minutes."""
    with LocalBus(0).in_thread() as local:
        bodies = (f'{{"customer": {n % _TENANTS}, "padding": "{"x" * 1000}"}}' for n in range(count))
        bury(Bus(local), "Rejected422", *map(ServiceBusMessage, bodies))
        settings = {"SERVICEBUS_CONNECTION_STRING": local.connection_string, "BRIDGE_DATABASE_URL": ledger}
        source = RoutesSource(lambda: load_routes(**settings), None)
        pace = {"clock": time.monotonic, "patience": USUAL_PACE.patience, "peeks": math.inf}
        with closing(RunningPage(source, **pace)) as page:
            while page.read("dead-letters")["unfinished"]:
                time.sleep(1)
            views = ("routes", "dead-letters", "dead-letters?where=payload.customer=7", "message?search=m")
            return {view: _milliseconds(f"{page.url}/page/{view}") for view in views}


async def dead_letter_views(stage):
    count = stage.size(50_000)
    times = await asyncio.to_thread(_time_dead_letters, count, stage.new_database("sqlite"))
    report.progress(f"  {times}")
    slowest = max(times, key=times.get)
    yield report.bounded(f"the slowest view ({slowest}), {count:,} dead letters", times[slowest], "ms", 1000)


CASES = {"views-queue": queue_views, "views-dead-letters": dead_letter_views}
