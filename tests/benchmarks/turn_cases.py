"""What fairness costs, and how soon it gives a tenant its turn."""

import asyncio
import statistics
import time
from functools import partial

from tests.benchmarks import report, sql
from tests.benchmarks.queue_cases import BACKLOG
from tests.benchmarks.service import JOBS, Service, keyed, noops
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require

_TENANTS = (1, 100, 10_000)
_FLOOD = 100_000
_LONE_JOBS = 20


def _drain(service, jobs):
    return service.drain_rate(len(jobs), partial(service.bulk_rate, jobs))


def _shared_among(tenants, count):
    """Each tenant submits all its jobs together, so that turns have the most to reorder."""
    return noops(count, lambda n: {"tenant": n * tenants // count})


async def tenants(stage):
    count = stage.size(BACKLOG)
    for kind in stage.databases():
        async with stage.scene():
            without, shared = [await Service(stage, kind).start() for _ in range(2)]
            runs = {"no tenants": partial(_drain, without, noops(count))}
            runs |= {each: partial(_drain, shared, _shared_among(each, count)) for each in _TENANTS}
            rates = await stage.medians(runs, BRIEF_REPEATS)
            for each in _TENANTS:
                measure = f"drain, {each:,} tenant(s), {DATABASES[kind]}"
                yield report.compared(measure, rates[each], "no tenants", rates["no tenants"], 0.85)


async def lone_job(stage):
    """The database times each start. The last ones must still have had the flood ahead of them."""
    for kind in stage.databases():
        async with stage.scene():
            service = await Service(stage, kind).start()
            await service.call("/v1/queues/default/pause")
            await service.bulk_rate(noops(stage.size(_FLOOD), lambda _: {"tenant": "big"}))
            await service.call("/v1/queues/default/resume")
            sent_at = []
            for job in noops(stage.size(_LONE_JOBS), lambda n: {"tenant": f"small{n}"}):
                sent_at.append(time.time())
                await service.call("/v1/jobs", job)
                await asyncio.sleep(0.03 * stage.options.scale)
            require((await service.counts())["ready"] > 0, "the flood was over too soon")
            await service.wait_for_successes(stage.size(_FLOOD) + len(sent_at))
            starts = "SELECT started_at FROM queue_jobs WHERE tenant <> 'big' ORDER BY seq"
            waits = [
                at - sent for (at,), sent in zip(sql.rows(service.database_url, starts), sent_at, strict=True)
            ]
            measure = f"a lone job behind {stage.size(_FLOOD):,}, 95th percentile, {DATABASES[kind]}"
            yield report.bounded(measure, 1000 * statistics.quantiles(waits, n=20)[-1], "ms", 100)


async def checks(stage):
    """What it costs to run a validator in another process."""
    plain = noops(stage.size(BACKLOG))
    validated = [job | {"kind": "validated"} for job in plain]
    service = await Service(stage, stage.databases()[0], "--jobs", JOBS).start(worker=False)
    for measure, run in (("single submits", service.single_rate), ("bulk submit", service.bulk_rate)):
        rates = await stage.medians({"with": partial(run, validated), "without": partial(run, plain)})
        yield report.compared(f"{measure} with a validator", rates["with"], "without", rates["without"])


async def earlier_version(stage):
    if not (program := stage.options.against):
        yield report.skipped("an earlier version needs --against")
        return
    count = stage.size(BACKLOG)
    measures = {
        "drain": lambda service: _drain(service, noops(count)),
        "drain with keys": lambda service: _drain(service, noops(count, keyed)),
        "single submits": lambda service: service.single_rate(noops(count)),
        "bulk submit": lambda service: service.bulk_rate(noops(count)),
    }
    for kind in stage.databases():
        for measure, run in measures.items():
            async with stage.scene():
                services = {
                    "this": Service(stage, kind, "--jobs", JOBS),
                    "earlier": Service(stage, kind, "--jobs", JOBS, program=program),
                }
                runs = {
                    name: partial(run, await each.start(worker="drain" in measure))
                    for name, each in services.items()
                }
                rates = await stage.medians(runs, BRIEF_REPEATS)
                target = 0.95 * ("keys" not in measure)
                yield report.compared(
                    f"{measure}, {DATABASES[kind]}", rates["this"], "earlier", rates["earlier"], target
                )


CASES = {
    "turns-tenants": tenants,
    "turns-lone-job": lone_job,
    "turns-checks": checks,
    "turns-against": earlier_version,
}
