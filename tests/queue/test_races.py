"""Three services on one PostgreSQL, called from many threads at once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from bridge.queue.storage import retention
from bridge.queue.timings import Timings
from tests.queue.conftest import empty
from tests.queue.domain.test_batches import JOB, SUCCESS, callbacks, new_batch, tally
from tests.queue.domain.test_declared_jobs import declare
from tests.support.queue import Clock, RunningQueue, ids, ticket
from tests.support.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def services(postgres):
    url, clock = postgres.new_database(), Clock()
    with ExitStack() as stack:
        yield [stack.enter_context(RunningQueue(url, clock=clock)) for _ in range(3)]


@pytest.fixture
def queue(services):
    empty(services[0])
    return services[0]


def race(services, threads, action):
    gate = threading.Barrier(threads)

    def run(number):
        gate.wait(PATIENCE)
        return action(services[number % len(services)], number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"idempotency_key": "k"}, {"created": 9}),
        ({"coalesce": {}}, {"created": 1, "coalesced": 8}),
        ({"concurrency": {"limit": 2, "on_conflict": "discard"}}, {"created": 2, "discarded": 7}),
        ({"concurrency": {"limit": 2, "max_blocked": 3}}, {"created": 5, "dropped": 4}),
    ],
)
def test_a_storm_of_submits_is_judged_exactly(services, queue, fields, expected):
    for _ in range(4):
        empty(queue)
        answers = race(services, 9, lambda each, _: each.submit(**fields))
        assert Counter(answer["outcome"] for answer in answers) == expected
        assert len(set(ids(answers))) == len(queue.jobs())


def test_each_job_runs_once_and_never_beside_another_of_its_key(services, queue):
    running, ran = set(), []

    def submit_and_work(each, number):
        keys = [(number + n) % 7 for n in range(30)]
        each.bulk([{"concurrency": {"key": key}, "args": {"key": key}} for key in keys])
        jobs = each.claim(3)
        while jobs:
            for job in jobs:
                assert job["args"]["key"] not in running
                running.add(job["args"]["key"])
            each.counts()  # time for another thread to start the same key, if it could
            ran.extend(ids(jobs))
            running.difference_update(job["args"]["key"] for job in jobs)
            jobs = each.claim(3, finished=[ticket(job, ok=True) for job in jobs])

    race(services, 6, submit_and_work)
    assert len(ran) == len(set(ran)) == 180
    assert queue.counts() == {"succeeded": 180}


def test_no_call_is_collected_into_a_job_that_has_started(services, queue):
    def submit_or_claim(each, number):
        if number < 2:
            return [job for _ in range(30) for job in each.claim()]
        for n in range(20):
            each.submit(coalesce={"mode": "collect"}, args={"call": f"{number}.{n}"})
        return []

    jobs = [job for claimed in race(services, 6, submit_or_claim) for job in claimed] + queue.claim()
    calls = [call["call"] for job in jobs for call in job["calls"]]
    assert len(calls) == len(set(calls)) == 80


def test_racing_claims_keep_to_a_rate_limit(services, queue):
    queue.bulk([{"rate_limit": {"key": n % 2, "limit": 5, "per": 10}} for n in range(60)])
    for _ in range(4):
        assert sum(race(services, 9, lambda each, _: len(each.claim(2, lease=600)))) == 10
        queue.clock.now += 10


def test_racing_timers_lapse_a_lease_once(services, queue):
    queue.bulk([{"concurrency": {"key": n % 5}} for n in range(20)])
    for _ in range(2):
        queue.claim(lease=5)
        queue.clock.now += 5
        race(services, 3, lambda each, _: each.advance(0))
        assert queue.counts() == {"ready": 5, "blocked": 15}


def test_a_job_racing_the_finish_either_joins_or_is_refused(services, queue):
    for _ in range(12):
        batch_id = new_batch(queue, [JOB])
        job = queue.take(queues=["default"])

        def finish_or_join(each, number, job=job, batch_id=batch_id):
            return each.bulk([{"batch_id": batch_id}])[0]["code"] if number == 1 else each.finish(job)

        if joined := race(services, 3, finish_or_join)[1] == 202:
            assert tally(queue, batch_id) == ("running", 1, 1, 0)
            queue.run_next(queues=["default"])
        assert tally(queue, batch_id) == ("succeeded", 0, 1 + joined, 0)
        assert callbacks(queue, batch_id) == SUCCESS


def test_200_concurrent_adds_and_finishes_neither_deadlock_nor_miscount(services, queue):
    batch_id = new_batch(queue, [JOB])
    anchor = queue.take()
    race(
        services,
        20,
        lambda each, n: [each.add(batch_id=batch_id, concurrency={"key": k, "limit": 20}) for k in range(10)],
    )
    jobs = [anchor, *queue.claim()]
    race(
        services,
        9,
        lambda each, n: [each.finish(*jobs[start : start + 5]) for start in range(n * 5, 201, 45)],
    )
    assert tally(queue, batch_id) == ("succeeded", 0, 201, 0)
    assert callbacks(queue, batch_id) == SUCCESS


def test_a_long_poll_wakes_for_a_submit_at_another_service(start, postgres):
    url = postgres.new_database()
    queue, other = (start(url, clock=Clock(), timings=Timings(poll_every=600)) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(other.take, wait=30, worker="waiting")
        until(lambda: "waiting" in other.service.timer.workers_seen.called_at)
        other.work()  # shares the poll's first claim, or follows it
        job_id = queue.add()
        assert poll.result(25)["job_id"] == job_id


def test_several_services_make_one_recurring_job_a_period(postgres, start):
    url, clock, jobs = postgres.new_database(), Clock(), declare(cron="* * * * *")
    services = [start(url, clock=clock, jobs=jobs) for _ in range(3)]
    for _ in range(5):
        clock.now += 60
        race(services, 3, lambda each, _: each.advance(0))
    assert services[0].counts() == {"ready": 5}


def test_a_rate_limited_job_that_is_locked_during_its_offer_is_offered_again(start, postgres):
    url = postgres.new_database()
    queue = start(url, clock=Clock())
    job_id = queue.add(rate_limit={"limit": 1})
    with psycopg.connect(url) as other:  # as another service does, for a stale report that changes nothing
        other.execute("SELECT FROM queue_pending FOR UPDATE")
        assert queue.claim() == []
    assert ids(queue.claim()) == [job_id]


def test_overlapping_bulks_of_idempotency_keys_make_each_job_once(services, queue):
    def submit(each, number):
        keys = sorted(range(300), key=lambda key: (key + 50 * number) % 300)
        return dict(zip(keys, ids(each.bulk([{"idempotency_key": str(key)} for key in keys])), strict=True))

    first, *others = race(services, 6, submit)
    assert others == [first] * 5 and queue.counts() == {"ready": 300}


def test_trimming_the_lanes_hides_no_job_from_claims(services, queue):
    def submit_and_claim(each, number):
        claimed = []
        for n in range(25):
            each.add(priority=(number + n) % 3)
            claimed += ids(each.claim(2))
            each.run(each.service.store.write(retention.trim_lanes))
        return claimed

    claimed = [job_id for some in race(services, 6, submit_and_claim) for job_id in some] + ids(queue.claim())
    assert len(claimed) == len(set(claimed)) == 150
    queue.sweep()
    assert queue.sql("SELECT * FROM queue_lanes") == []


def test_a_claim_looks_past_the_jobs_that_another_claim_holds(start, postgres):
    url = postgres.new_database()
    queue = start(url, clock=Clock())
    *_, last = ids(queue.bulk([{}] * 200))
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM queue_pending ORDER BY seq LIMIT 199 FOR UPDATE")
        assert queue.take()["job_id"] == last
