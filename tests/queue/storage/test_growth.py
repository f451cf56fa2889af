"""What a call has no use for costs it nothing. The database's steps are counted, so no timing enters."""

import asyncio

import psycopg
import pytest
from sqlalchemy import Engine, event

from bridge.jobs.work import WorkRequest
from bridge.queue.domain.claims import Claimed, JobClaimer
from bridge.queue.domain.work import WorkCall
from bridge.queue.storage import retention
from bridge.queue.timings import Timings
from tests.support.queue import Clock, ticket
from tests.support.waiting import until

BACKLOGS = [
    {"queue": "unwanted"},
    {"queue": "unwanted", "rate_limit": {"key": "spare", "limit": 1}},
    {"concurrency": {"key": "full"}, "queue": "unwanted"},
    {"delay": 86_400},
]


@pytest.fixture
def steps():
    """Gets an item for each step of SQLite's virtual machine."""
    taken = []

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: taken.append(1), 1)

    event.listen(Engine, "connect", count_steps)
    yield taken
    event.remove(Engine, "connect", count_steps)


def test_the_work_of_a_call_does_not_grow_with_the_backlog(steps, start):
    def steps_for_one_job():
        steps.clear()
        queue.add(concurrency={}, coalesce={}, rate_limit={"key": "spare", "limit": 1}, correlation_id="c")
        queue.advance(1)
        queue.work(finished=[ticket(queue.take(queues=["default"]), ok=True)])
        for query in ({"status": "running"}, {"queue": "unwanted"}, {"batch_id": batch_id}):
            queue.read("/v1/jobs", **query, limit=1)
            queue.read("/v1/jobs", **query, limit=1, cursor=3)
        return len(steps)

    queue = start(clock=Clock())
    batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
    costs = []
    for size in (3, 250):
        queue.bulk([job | {"batch_id": batch_id} for job in BACKLOGS] * size)
        costs.append(steps_for_one_job())
    assert costs[1] < costs[0] * 1.2


def test_a_claim_visits_neither_other_queues_nor_suspects_that_it_does_not_take(steps, start):
    queue, costs = start(clock=Clock()), []
    for size in (2, 200):
        queue.bulk([{}] * size)
        for _ in range(2):
            queue.claim(queues=["default"], suspects=0, lease=1)
            queue.advance(1)
        queue.bulk([{"queue": f"other{n}"} for n in range(size)] + [{}])
        steps.clear()
        assert not queue.take(queues=["default"], suspects=0)["suspect"]
        costs.append(len(steps))
    assert costs[1] < costs[0] * 1.2


def test_neither_a_submit_nor_a_claim_costs_more_with_more_tenants(steps, start):
    queue, costs = start(clock=Clock()), []
    for tenants in (2, 500):
        queue.bulk([{"tenant": n % tenants, "concurrency": {"limit": 750}} for n in range(1000)])
        steps.clear()
        queue.bulk([{"tenant": 1}, {"tenant": 1, "concurrency": {"limit": 750}}])
        queue.run_next()
        costs.append(len(steps))
    assert costs[1] < costs[0] * 1.2


def test_each_collected_call_is_written_once(start, tmp_path):
    queue = start(f"sqlite:///{tmp_path}/queue.db", clock=Clock())
    for n in range(20):
        queue.submit(coalesce={"mode": "collect"}, args={"n": n, "text": "x" * 100_000})
    assert (tmp_path / "queue.db-wal").stat().st_size < 3 * 20 * 100_000
    assert [call["n"] for call in queue.take()["calls"]] == list(range(20))


@pytest.mark.parametrize("priority", [0, 5, 1000])
def test_an_old_snapshot_does_not_make_claims_walk_over_the_jobs_that_have_left(start, postgres, priority):
    def entries_read(tx):
        query = "SELECT pg_stat_get_xact_tuples_returned('queue_pending_offered'::regclass)"
        before = tx.sql._connection.exec_driver_sql(query).scalar()
        claim = JobClaimer(tx, WorkRequest(worker="test", claim=1), Claimed("test"))
        claim.fill()
        assert claim.jobs
        return tx.sql._connection.exec_driver_sql(query).scalar() - before

    url = postgres.new_database()
    queue = start(url, clock=Clock())
    with psycopg.connect(url) as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT 1")
        for _ in range(2):
            queue.bulk([{"priority": priority}] * 1000)
            queue.claim(999)
        queue.add(priority=0)
        assert queue.run(queue.service.store.write(entries_read)) < 50


def test_claims_keep_the_order_across_bands_of_priorities(start, database_url):
    priorities = [0, 11, -10, 2**31 - 1, 9, -(2**31), 10, -11, -9, 500] * 12
    queue = start(database_url, clock=Clock())
    queue.bulk([{"priority": priority, "args": {"n": n}} for n, priority in enumerate(priorities)])
    claimed = []
    while jobs := queue.claim(7):
        claimed += [(job["priority"], job["args"]["n"]) for job in jobs]
        queue.run(queue.service.store.write(retention.trim_lanes))
    assert claimed == sorted((priority, n) for n, priority in enumerate(priorities))


def test_a_submit_wakes_few_of_many_long_polls_and_a_bulk_feeds_them_all(start):
    queue = start(clock=Clock(), timings=Timings(poll_every=600))
    work, answers = queue.service._work, []

    async def counted(call):
        answers.append(answer := await work(call))
        return answer

    async def begin_polls():
        request = WorkRequest(worker="test", claim=1, wait=30)
        calls = (WorkCall(request, Claimed("test")) for _ in range(100))
        return [asyncio.create_task(queue.service.work(call, asyncio.Event().wait)) for call in calls]

    queue.service._work = counted
    polls = queue.run(begin_polls())
    until(lambda: len(answers) == 100)
    queue.add()
    until(lambda: any(poll.done() for poll in polls))
    queue.work()
    assert len(answers) <= 105
    queue.bulk([{}] * 99)
    until(lambda: all(poll.done() for poll in polls), seconds=20)
    assert [len(poll.result().jobs) for poll in polls] == [1] * 100
