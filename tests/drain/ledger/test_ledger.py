import asyncio
import time
import zlib
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from bridge.drain.domain.gate import GateState, SharedState
from bridge.drain.domain.request import Request
from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import CONFLICT, IN_FLIGHT, WITHHELD, EarlierPosts, Outcome, Verdict
from bridge.drain.ledger import schema, shared_state
from bridge.drain.ledger.claims import Claims, CorrelationClaim
from bridge.drain.ledger.retention import prune
from bridge.drain.ledger.store import Ledger
from bridge.errors import BridgeError
from tests.support.queue import Clock

pytestmark = pytest.mark.anyio

ACCEPTED = Verdict(Outcome.ACCEPTED, status=202, job_id="job")
DUPLICATE = Verdict(Outcome.DUPLICATE, job_id="job")
UNKNOWN = Verdict(Outcome.FAILED, "HTTP 500", status=500, unknown=True)
DENIED = Verdict(Outcome.FAILED, "HTTP 404", status=404)


def request(correlation="c", body="same", number=1, subject=""):
    enqueued = zlib.crc32(correlation.encode())  # no two messages have both the same time and number
    return Request(correlation, correlation, None, enqueued, number, None, body, subject)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ledger(database_url, clock):
    with closing(Ledger(database_url, "scope", clock)) as opened:
        yield opened


@pytest.fixture
def claims(ledger):
    return Claims(ledger)


async def end(claims, verdict, *which):
    claim = await claims.claim(request(*which))
    assert await claims.record(claim, verdict)
    return claim


async def test_an_accepted_correlation_gives_duplicates_and_conflicts(claims):
    await end(claims, ACCEPTED)
    assert await claims.claim(request(number=2)) == DUPLICATE
    assert await claims.claim(request(body="other", number=3)) == CONFLICT


@pytest.mark.parametrize("verdict", [ACCEPTED, UNKNOWN])
async def test_another_subject_is_a_conflict(claims, verdict):
    await end(claims, DENIED, "c", "same", 1, "drafted")
    await end(claims, verdict, "c", "same", 2, "placed")
    for subject in ("drafted", "cancelled", ""):
        assert await claims.claim(request(number=3, subject=subject)) == CONFLICT
    assert await claims.claim(request(number=3, subject="placed")) != CONFLICT


@pytest.mark.parametrize("verdict", [Verdict(Outcome.REJECTED, status=400), DENIED, WITHHELD])
async def test_a_post_that_made_no_job_does_not_use_up_its_correlation(claims, verdict):
    await end(claims, verdict)
    assert (await claims.claim(request(body="other", number=2))).past == EarlierPosts()


async def test_an_unknown_outcome_admits_only_the_same_body(claims):
    await end(claims, UNKNOWN)
    await end(claims, WITHHELD)
    assert await claims.claim(request(body="other", number=2)) == CONFLICT
    assert (await claims.claim(request())).past.unknown


@pytest.mark.parametrize("earlier", [None, UNKNOWN])
async def test_of_twins_in_one_commit_the_first_gets_the_claim(claims, earlier):
    if earlier:
        await end(claims, earlier)
    first, *others = await asyncio.gather(*(claims.claim(request(number=n)) for n in range(3)))
    assert (first.request.sequence_number, others) == (0, [IN_FLIGHT] * 2)


async def test_a_claim_lasts_while_it_is_renewed_and_is_fenced_once_it_lapses(claims, clock):
    first = await claims.claim(request())
    for _ in range(3):
        clock.now += Timings().claim_lease - 2
        await claims.renew([first])
    assert await claims.claim(request()) == IN_FLIGHT
    clock.now += Timings().claim_lease + 1
    second = await claims.claim(request())
    assert second.past == EarlierPosts(unknown=True, tries=1)
    assert not await claims.record(first, Verdict(Outcome.REJECTED))
    assert await claims.record(second, ACCEPTED)
    assert await claims.claim(request()) == DUPLICATE


async def test_a_denial_counts_only_if_another_request_was_accepted_after_it(claims, clock):
    denials = []
    for n, accepted_between in enumerate([False, True, False, True, False]):
        clock.now += 2
        denials.append((await end(claims, DENIED)).past.denials)
        clock.now += 2
        if accepted_between:
            await end(claims, ACCEPTED, f"other-{n}")
    assert denials == [0, 0, 1, 1, 2]


async def test_replicas_that_start_together_and_race_claim_each_correlation_once(database_url, clock):
    ledgers = [Ledger(database_url, "scope", clock) for _ in range(4)]
    orders = [range(200), range(199, -1, -1)] * 2
    racers = zip(map(Claims, ledgers), orders, strict=True)
    answers = await asyncio.gather(*(racer.claim(request(str(n))) for racer, order in racers for n in order))
    won = [int(answer.request.id) for answer in answers if isinstance(answer, CorrelationClaim)]
    assert sorted(won) == list(range(200))
    for each in ledgers:
        each.close()


async def test_retention_forgets_only_what_is_old(ledger, claims, clock):
    await asyncio.gather(*(end(claims, UNKNOWN, str(n)) for n in range(1100)))
    clock.now += 86400
    await end(claims, ACCEPTED)
    clock.now += 86000
    await prune(ledger, days=1)
    counts = [select(func.count()).select_from(table) for table in (schema.correlations, schema.history)]
    assert await ledger.read(lambda connection: [connection.scalar(count) for count in counts]) == [1, 0]
    assert await claims.claim(request()) == DUPLICATE


async def test_a_removed_route_is_pruned_by_its_own_retention(ledger, clock):
    async def scopes_after(days):
        clock.now += days * 86400
        await prune(ledger, days=1)
        tables = (schema.correlations, schema.history, schema.retentions)
        return await ledger.read(lambda c: [set(c.scalars(select(each.c.scope))) for each in tables])

    for scope, days in {"removed": 2, "stopped": 30}.items():
        await prune(ledger.for_scope(scope), days)
        await end(Claims(ledger.for_scope(scope)), UNKNOWN, scope)
    both = {"removed", "stopped"}
    assert await scopes_after(1.5) == [both, both, both | {"scope"}]
    assert await scopes_after(2) == [{"stopped"}, {"stopped"}, {"stopped", "scope"}]


async def test_the_ledgers_time_follows_only_a_step_of_the_clock_that_lasts(tmp_path, monkeypatch):
    real = time.time
    with closing(Ledger(f"sqlite:///{tmp_path}/ledger.db", "scope")) as ledger:

        async def days_ahead_after(heartbeats):
            for _ in range(heartbeats):
                await ledger.write(ledger.set_clock)
            return round((ledger.now() - real()) / 86400)

        assert await days_ahead_after(1) == 0
        monkeypatch.setattr(time, "time", lambda: real() + 8 * 86400)
        assert [await days_ahead_after(20), await days_ahead_after(20)] == [0, 8]


async def test_retry_after_binds_its_request_until_it_ends_or_an_operator_resumes(ledger, clock):
    claims, throttled = Claims(ledger), Verdict(Outcome.FAILED, status=429, retry_after=30)
    await end(claims, throttled)
    held = await claims.claim(request())
    assert (held.outcome, held.retry_after) == (Outcome.WITHHELD, pytest.approx(30, abs=1))
    clock.now += 31
    await end(claims, throttled)
    await shared_state.set_paused(ledger, False)
    await end(claims, ACCEPTED)
    assert await claims.claim(request()) == DUPLICATE


async def test_a_renewal_that_comes_after_the_verdict_changes_nothing(ledger):
    claims = Claims(ledger)
    claim = await claims.claim(request())
    await claims.record(claim, WITHHELD)
    await claims.renew([claim])
    assert (await claims.claim(request())).past.tries == 0


async def test_the_gate_and_the_pause_belong_to_one_scope(ledger, database_url, clock):
    await shared_state.set_paused(ledger, True)
    await shared_state.write_gate(ledger, GateState.SHUT, "HTTP 429")
    ours, other = await shared_state.read_shared_states(ledger, ["scope", "other"])
    assert ours == SharedState(GateState.SHUT, "HTTP 429", paused=True)
    assert other == SharedState()


async def test_the_migrations_give_the_schema(ledger):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": "bridge_version"})
        return compare_metadata(context, schema.metadata)

    assert await ledger.read(differences) == []


async def test_a_ledger_from_a_newer_version_is_refused(ledger, database_url):
    await ledger.write(
        lambda connection: connection.execute(text("UPDATE bridge_version SET version_num = 'x'"))
    )
    with closing(Ledger(database_url, "scope")) as older, pytest.raises(BridgeError, match="newer version"):
        await shared_state.read_shared_states(older, ["scope"])


@pytest.mark.parametrize("statistics", ["none", "of another scope"])
async def test_postgresql_reads_no_more_for_a_claim_in_a_large_scope(postgres, statistics):
    fill = """
        INSERT INTO bridge_correlations (
            id, scope, correlation, fingerprint, state, fence, job_order, lease_until, updated_at,
            tries, denials)
        SELECT md5(:scope || n), :scope, n, '', 'accepted', '', n, 0, n, 1, 0
        FROM generate_series(1, 3000) n"""
    rows_read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"

    def claim_many(connection):
        if statistics != "none":
            connection.execute(text(fill), {"scope": "another"})
            connection.execute(text("ANALYZE"))
        connection.execute(text(fill), {"scope": "scope"})
        before = connection.scalar(text(rows_read))
        Claims(ledger)._claim_all(
            connection, [CorrelationClaim(request(f"c{n}"), "f", False) for n in range(50)]
        )
        return connection.scalar(text(rows_read)) - before

    with closing(Ledger(postgres.new_database(), "scope")) as ledger:
        assert await ledger.write(claim_many) < 100
