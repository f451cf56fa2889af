"""Rates with a million rows in the way, beside the same rates on a new database.

The product writes one row, and SQL multiplies it. Idle jobs share the measured jobs' queue and kind.
"""

import statistics
from functools import partial

from tests.benchmarks import report, sql
from tests.benchmarks.bridge_cases import bridge_rate
from tests.benchmarks.bus import open_bus
from tests.benchmarks.service import Service, keyed, noops
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require

ROWS = 1_000_000
_AT_LEAST = 0.8
_DAY = 86_400


async def ledger(stage):
    bus, rows = await open_bus(stage), stage.size(ROWS)
    for kind in stage.databases():
        async with stage.scene():
            new, full = stage.new_database(kind), stage.new_database(kind)
            await bridge_rate(stage, bus, full, 1)
            fresh = dict.fromkeys(("id", "correlation", "job_id"), sql.random_id(full))
            age = f"updated_at - ({rows} - n)"  # a row a second, well inside the retention
            sql.multiply(full, "bridge_correlations", "true", rows, **fresh, updated_at=age)
            sql.rest(full)
            run = partial(
                bridge_rate, stage, bus, count=stage.size(5000), bulk=True
            )  # the ledger's hardest case
            rates = await stage.medians({"full": partial(run, full), "new": partial(run, new)}, BRIEF_REPEATS)
            measure = f"bridge in bulk, {rows:,} ledger rows, {DATABASES[kind]}"
            yield report.compared(measure, rates["full"], "new", rates["new"], _AT_LEAST)


async def _fill(stage, service, status, policy):
    """A first job starts, and keeps its slot or uses up its rate, so a second job waits behind it."""
    first, second = noops(2, lambda _: policy)
    url, rows, work = service.database_url, stage.size(ROWS), {"worker": "filler", "lease": _DAY}
    await service.call("/v1/jobs", first)
    claimed = (await service.call("/v1/work", work | {"claim": 1, "wait": 1}))["jobs"]
    if status == "succeeded":
        await service.call(
            "/v1/work", work | {"finished": [{"job_id": claimed[0]["job_id"], "attempt": 1, "ok": True}]}
        )
    else:
        await service.call("/v1/jobs", second)
    await stage.stop(service.process)
    [(last,)] = sql.rows(url, "SELECT max(seq) FROM queue_jobs")
    for table in ("queue_requests", "queue_pending", "queue_ended"):
        sql.multiply(url, table, f"seq = {last}", rows, seq="seq + n", id=sql.random_id(url))
    with sql.connect(url) as connection:
        connection.execute(f"INSERT INTO queue_counts VALUES ('{status}', 'default', 'noop', -1, {rows})")
        connection.execute(f"UPDATE queue_slots SET blocked = blocked + {rows}")
        if not sql.is_sqlite(url):
            connection.execute(f"SELECT setval('queue_job_seq', {last + rows})")
    sql.rest(url)


async def jobs(stage, *, name, status, idle, measured=lambda n: {}):
    """`idle` is the policy of the million. `measured` gives a policy that uses the same indexes."""
    rows, backlog = stage.size(ROWS), noops(stage.size(10_000), measured)
    for kind in stage.databases():
        async with stage.scene():
            full = await Service(stage, kind).start(worker=False)
            await _fill(stage, full, status, idle)
            services = {"full": await full.start(), "new": await Service(stage, kind).start()}
            submits = {each: [] for each in services}

            async def submit(service, rates):
                rates.append(await service.bulk_rate(backlog))

            drains = await stage.medians(
                {
                    each: partial(service.drain_rate, len(backlog), partial(submit, service, submits[each]))
                    for each, service in services.items()
                },
                BRIEF_REPEATS,
            )
            require((await full.counts())[status] > rows, f"the {name} jobs did not stay as they were")
            submits = {each: statistics.median(rates) for each, rates in submits.items()}
            for action, rates in (("bulk submit", submits), ("drain", drains)):
                measure = f"{action}, {rows:,} {name} jobs, {DATABASES[kind]}"
                yield report.compared(measure, rates["full"], "new", rates["new"], _AT_LEAST)


CASES = {
    "growth-ledger": ledger,
    "growth-ended": partial(jobs, name="ended", status="succeeded", idle={}),
    "growth-blocked": partial(
        jobs,
        name="blocked",
        status="blocked",
        idle={"concurrency": {"key": "idle", "limit": 1}},
        measured=keyed,
    ),
    "growth-scheduled": partial(jobs, name="scheduled", status="scheduled", idle={"delay": _DAY}),
    "growth-rate-limited": partial(
        jobs,
        name="rate-limited",
        status="ready",
        idle={"rate_limit": {"key": "idle", "limit": 1, "per": _DAY}},
        measured=lambda n: {"rate_limit": {"key": "busy", "limit": ROWS, "per": 1}},
    ),
}
