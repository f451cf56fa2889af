"""The jobs of an ordered key run one at a time, in the order of their submits."""

import pytest

from tests.support.queue import ids, ticket

ORDERED = {"concurrency": {"key": "k", "ordered": True}}


@pytest.mark.parametrize("how", ["fails", "waits", "crashes", "is released", "lapses"])
def test_a_job_keeps_its_key_until_it_ends(queue, how):
    first, second, other = queue.add(**ORDERED), queue.add(**ORDERED), queue.add(delay=1)
    job = queue.take(lease=5)
    reports = {
        "fails": {"finished": [ticket(job, ok=False)]},
        "waits": {"finished": [ticket(job, ok=False, retry_after=4)]},
        "crashes": {"crashed": [ticket(job)]},
        "is released": {"release": [ticket(job)]},
    }
    queue.work(**reports.get(how, {}))
    assert queue.status(second) == "blocked"
    queue.advance(5)
    claimed = queue.claim()
    assert sorted(ids(claimed)) == sorted([first, other])
    queue.finish(*claimed)
    assert ids(queue.claim()) == [second]


def test_priorities_delays_and_tenants_do_not_reorder_a_key(queue):
    options = [{"delay": 10, "priority": 5}, {"tenant": "a"}, {"delay": 20, "tenant": "a"}, {"priority": -5}]
    jobs = ids(queue.bulk([ORDERED | each for each in options]))
    assert queue.claim() == [] and f"job {jobs[0]}, which is scheduled" in queue.job(jobs[1])["reason"]
    queue.advance(10)
    assert ids(queue.run_next() for _ in range(2)) == jobs[:2]
    assert queue.statuses(jobs[2:]) == ["scheduled", "blocked"]
    queue.advance(10)
    assert ids(queue.run_next() for _ in range(2)) == jobs[2:]
    assert queue.sql("SELECT id FROM queue_slots") == []


def test_a_job_that_ends_in_any_way_lets_the_next_one_in(queue):
    failing, cancelled, expiring, last = (
        queue.add(**ORDERED, **each)
        for each in ({"max_attempts": 1}, {"delay": 60}, {"delay": 60, "expires": 5}, {})
    )
    queue.fail(queue.take())
    queue.post(f"/v1/jobs/{cancelled}/cancel")
    queue.advance(5)
    assert queue.statuses([failing, cancelled, expiring, last]) == [
        "failed",
        "cancelled",
        "discarded",
        "ready",
    ]


def test_a_job_that_is_retried_by_hand_goes_before_the_later_ones_that_wait(queue):
    failed, running, waiting = (queue.add(**ORDERED, max_attempts=1) for _ in range(3))
    queue.fail(queue.take())
    queue.post(f"/v1/jobs/{failed}/retry")
    assert ids(queue.run_next() for _ in range(3)) == [running, failed, waiting]


def test_a_key_that_only_looks_ordered_is_not(queue):
    policy = {"concurrency": {"key": ',"ordered":true'}}
    queue.add(**policy, delay=60)
    assert queue.submit(**policy)["status"] == "ready"


def test_it_needs_a_limit_of_one(any_queue):
    assert "limit of 1" in any_queue.submit(code=422, concurrency={"limit": 2, "ordered": True})["detail"]
