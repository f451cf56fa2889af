"""A deploy changes the limits that a job declares, while jobs of that kind are stored."""

import pytest

from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
from bridge.queue.background.outdated_jobs import OutdatedJobs
from tests.support.queue import Clock, ids, ticket


def task(shop: str = "north", n: int = 0): ...


def declare(function=task, **options):
    return {"task": JobDefinition(function, kind="task", **options)}


def at_once(limit, key="{shop}", **fields):
    return {"concurrency": Concurrency(key=key, limit=limit, **fields)}


def paced(limit, per=60):
    return {"rate_limit": RateLimit(key="{shop}", limit=limit, per=per)}


@pytest.fixture
def deploy(start, database_url):
    clock, running = Clock(), []

    def restart(**options):
        if running:
            running.pop().close()
        running.append(start(database_url, clock=clock, jobs=declare(**options), any_kind=True))
        return running[0]

    return restart


@pytest.mark.parametrize(
    ("before", "after", "starts"),
    [
        ({}, at_once(1), 1),
        ({}, at_once(1, on_conflict="discard"), 1),
        (at_once(5), at_once(2), 2),
        (at_once(1), at_once(4), 4),
        (at_once(1), {}, 6),
        (at_once(1), at_once(1, "{n}"), 3),
        (at_once(1, lambda shop: shop), at_once(1, "{shop}", group="shared"), 1),
        ({}, paced(2), 2),
        (paced(1), paced(3), 3),
        (paced(1), {}, 6),
        (paced(1), at_once(2), 2),
    ],
)
def test_pending_jobs_start_as_declared_and_in_order(deploy, before, after, starts):
    jobs = ids(deploy(**before).bulk([{"args": {"n": n % 3}} for n in range(6)]))
    queue = deploy(**after)
    first = queue.claim()
    assert ids(first) == jobs[:starts]
    queue.finish(*first)
    for _ in jobs[starts:]:
        queue.advance(60)
        queue.finish(*queue.claim())
    assert queue.counts() == {"succeeded": 6}
    assert queue.sql("SELECT * FROM queue_slots") == []


def test_running_scheduled_and_failed_jobs_are_bound_too(deploy):
    queue = deploy()
    failed = queue.add()
    queue.fail(queue.take(), retry=False)
    scheduled, running = queue.add(delay=10), queue.add()
    attempt = queue.take()
    urgent, elsewhere = queue.add(priority=-1), queue.add(args={"shop": "south"})
    queue = deploy(**at_once(1))
    assert queue.statuses([failed, scheduled, running]) == ["failed", "scheduled", "running"]
    queue.post(f"/v1/jobs/{failed}/retry")
    queue.advance(10)
    assert ids(queue.claim()) == [elsewhere]
    assert queue.finish(attempt) == []
    for expected in (urgent, failed, scheduled):
        [job] = queue.claim()
        assert (job["job_id"], queue.finish(job)) == (expected, [])


def test_a_limit_that_came_with_a_submit_stays(deploy):
    deploy(**paced(9)).bulk([{"concurrency": {}}, {"concurrency": {}, "kind": "other"}] * 2)
    assert sorted(job["kind"] for job in deploy().claim()) == ["other", "task"]


def test_a_coalescing_job_keeps_its_calls_and_its_key(deploy):
    collecting = {"coalesce": Coalesce(mode="collect")}
    deploy(**collecting).bulk([{"args": {"n": n}} for n in range(2)])
    queue = deploy(**collecting, **at_once(1))
    assert queue.submit(args={"n": 2})["outcome"] == "coalesced"
    assert queue.take()["calls"] == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_job_whose_arguments_do_not_fit_holds_up_no_other(deploy):
    unfit, *others = ids(deploy().bulk([{"args": {"n": 1}}, {}, {}]))
    queue = deploy(function=lambda shop="north": None, **at_once(1))
    assert ids(queue.claim()) == [unfit, others[0]]


def test_the_callback_of_an_earlier_batch_is_bound(deploy):
    batch = deploy().expect(202, "POST", "/v1/batches", {"open": True, "on_finish": {"kind": "task"}})
    queue = deploy(**at_once(1))
    first = queue.add()
    queue.post(f"/v1/batches/{batch['batch_id']}/close")
    queue.run(OutdatedJobs(queue.service.store, queue.service.checker).catch_up())
    assert ids(queue.claim()) == [first]


def test_in_a_rolling_deploy_the_service_that_started_last_decides(start, postgres):
    url, clock = postgres.new_database(), Clock()
    old, new = (start(url, clock=clock, jobs=declare(**at_once(limit))) for limit in (3, 1))
    jobs = [queue.add() for queue in (new, old, old)]
    for queue in (new, old):
        queue.run(OutdatedJobs(queue.service.store, queue.service.checker).catch_up())
    [first] = old.claim()
    assert first["job_id"] == jobs[0]
    assert ids(new.work(finished=[ticket(first, ok=True)], claim=9)["jobs"]) == jobs[1:2]
