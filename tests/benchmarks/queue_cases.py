"""The queue beside its peers on one PostgreSQL server, and on SQLite. Only PostgreSQL has targets."""

from functools import partial

from tests.benchmarks import report, sql
from tests.benchmarks.peers import Pgqueuer, Procrastinate
from tests.benchmarks.service import CONNECTIONS, KEYS, Service, keyed, noops
from tests.benchmarks.stage import BRIEF_REPEATS, DATABASES, require
from tests.support.identity import Issuer

BACKLOG = 10_000
_SLOW_BACKLOG = 1000  # for procrastinate's drains and single enqueues, which would take minutes


async def _beside_peers(stage, measure, at_least, ours, theirs, *, worker, slow=_SLOW_BACKLOG, also=()):
    """`ours` and `theirs` take a system and a number of jobs. `also` has other ways to run pgqueuer."""
    count, pgqueuer = stage.size(BACKLOG), await Pgqueuer(stage).start()
    runs = {
        kind: partial(ours, await Service(stage, kind).start(worker=worker), count)
        for kind in stage.databases()
    }
    runs["pgqueuer"] = partial(theirs, pgqueuer, count)
    runs |= {name: partial(run, pgqueuer, count) for name, run in also}
    runs["procrastinate"] = partial(theirs, await Procrastinate(stage).start(), stage.size(slow))
    rates = await stage.medians(runs, BRIEF_REPEATS)
    for kind in stage.databases():
        row = partial(report.compared, f"{measure}, {DATABASES[kind]}", rates[kind])
        yield row("pgqueuer", rates["pgqueuer"], at_least if kind == "postgresql" else None)
        if kind == "postgresql":
            for name in (*dict(also), "procrastinate"):
                yield row(name, rates[name])


def _drain(service, jobs):
    return service.drain_rate(len(jobs), partial(service.bulk_rate, jobs))


def drain(stage):
    return _beside_peers(
        stage,
        "drain",
        1.4,
        lambda service, count: _drain(service, noops(count)),
        lambda peer, count: peer.drain_rate(count),
        worker=True,
    )


def keyed_drain(stage):
    return _beside_peers(
        stage,
        f"drain, {KEYS} keys with limit 1",
        1.4,
        lambda service, count: _drain(service, noops(count, keyed)),
        lambda peer, count: peer.drain_rate(count, keyed=True),
        worker=True,
    )


def single_submits(stage):
    return _beside_peers(
        stage,
        f"single submits over {CONNECTIONS} connections",
        1.5,
        lambda service, count: service.single_rate(noops(count)),
        lambda peer, count: peer.single_rate(count // 4),
        worker=False,
        also=[
            (
                f"pgqueuer, {CONNECTIONS} connections",
                lambda peer, count: peer.single_rate(count // 2, CONNECTIONS),
            )
        ],
    )


async def checked_submits(stage):
    """Each token is sent with every submit, and the request limit is off."""
    issuer, jobs = Issuer(), noops(stage.size(BACKLOG))
    stage.props.callback(issuer.server.close)
    ways = {
        "no token": {},
        "a fixed token": {"token": "fixed", "QUEUE_SUBMIT_TOKENS": "fixed"},
        "checked": {"token": issuer.token("submit"), **issuer.settings},
    }
    for kind in stage.databases():
        runs = {}
        for name, way in ways.items():
            service = await Service(stage, kind).start(
                worker=False, OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW=0, **way
            )
            runs[name] = partial(service.single_rate, jobs)
        rates = await stage.medians(runs, BRIEF_REPEATS)
        for other in ("no token", "a fixed token"):
            measure = f"single submits with an issuer's token, {DATABASES[kind]}"
            yield report.compared(measure, rates["checked"], other, rates[other], 0.9)


def bulk_submits(stage):
    return _beside_peers(
        stage,
        "bulk submit",
        0.8,
        lambda service, count: service.bulk_rate(noops(count)),
        lambda peer, count: peer.bulk_rate(count),
        worker=False,
        slow=BACKLOG,
    )


async def _drain_in_batches(service, count, each, *, callback):
    """The callback is of a kind that the worker does not claim."""
    batches = [{"jobs": noops(each), "on_finish": {"kind": "callback"} if callback else None}] * count
    query = """SELECT (SELECT count(*) FROM queue_batches WHERE status = 'succeeded'),
        (SELECT count(*) FROM queue_jobs WHERE kind = 'callback')"""
    [(finished, fired)] = sql.rows(service.database_url, query)
    rate = await service.drain_rate(count * each, partial(service.create_batches, batches))
    wanted = [(finished + count, fired + count * callback)]
    require(sql.rows(service.database_url, query) == wanted, "a batch did not finish exactly once")
    return rate


async def batches(stage):
    for kind in stage.databases():
        async with stage.scene():
            service = await Service(stage, kind).start()
            for count, each in ((stage.size(1000), 5), (1, stage.size(2000))):
                runs = {
                    "in batches": partial(_drain_in_batches, service, count, each, callback=False),
                    "with callbacks": partial(_drain_in_batches, service, count, each, callback=True),
                    "without": partial(_drain, service, noops(count * each)),
                }
                inside, with_callbacks, without = (await stage.medians(runs, BRIEF_REPEATS)).values()
                where = f"across {count:,} batches" if count > 1 else "in one batch"
                measure = f"{count * each:,} finishes {where}, {DATABASES[kind]}"
                yield report.compared(
                    measure, inside, "no batches", without, 0.7 if kind == "postgresql" else None
                )
                if count > 1:
                    yield report.compared(f"{measure}, with callbacks", with_callbacks, "no batches", without)


CASES = {
    "queue-drain": drain,
    "queue-keys": keyed_drain,
    "queue-single": single_submits,
    "queue-tokens": checked_submits,
    "queue-bulk": bulk_submits,
    "queue-batches": batches,
}
