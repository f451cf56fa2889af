"""A job that has not begun in time is discarded."""

from bridge.jobs.declaring.definition import JobDefinition
from tests.support.queue import Clock, ids, ticket

ONE = {"concurrency": {}}


def test_a_pending_job_of_any_status_expires_and_its_neighbours_do_not(queue):
    waits = [{}, {"delay": 60}, ONE, ONE, {"rate_limit": {"limit": 1}}]
    late = ids(queue.bulk([each | {"expires": 5} for each in waits]))
    fresh = [queue.add(expires=6), queue.add(**ONE)]
    queue.advance(5)
    assert {(job["status"], "expired" in job["reason"]) for job in map(queue.job, late)} == {
        ("discarded", True)
    }
    assert ids(queue.claim()) == fresh


def test_a_claim_does_not_start_one_that_the_timer_has_yet_to_discard(queue):
    late = ids(queue.bulk([{"expires": 5}] * 1000) + queue.bulk([{"expires": 5, **ONE}] * 2))
    fresh = queue.add(**ONE)
    queue.clock.now += 5
    assert ids(queue.claim(1)) == [fresh]
    assert queue.counts() == {"discarded": len(late), "running": 1}


def test_a_job_that_has_begun_is_retried_past_its_expiry(queue):
    job_id = queue.add(expires=5, retry_delay=20)
    job = queue.take()
    queue.advance(6)
    queue.fail(job)
    queue.advance(20)
    assert ids(queue.claim()) == [job_id]


def test_a_claim_that_is_undone_is_no_beginning(queue):
    job_id = queue.add(expires=5)
    job = queue.take()
    queue.advance(5)
    assert queue.claim(unstarted=[ticket(job, started_at=job["started_at"])]) == []
    assert queue.status(job_id) == "discarded"


def test_a_retry_by_hand_runs_an_expired_job(queue):
    job_id = queue.add(expires=5)
    queue.advance(5)
    queue.post(f"/v1/jobs/{job_id}/retry")
    queue.advance(60)
    assert ids(queue.claim()) == [job_id]


def test_a_coalesced_job_lasts_as_long_as_its_most_patient_call(queue):
    brief, lasting = (queue.add(coalesce={"key": key}, expires=5) for key in "ab")
    queue.advance(3)
    queue.bulk([{"coalesce": {"key": "a"}, "expires": 5}, {"coalesce": {"key": "b"}}])
    queue.advance(4)
    assert queue.statuses([brief, lasting]) == ["ready", "ready"]
    queue.advance(1)
    assert queue.statuses([brief, lasting]) == ["discarded", "ready"]


def test_a_worker_that_finds_it_unfit_has_not_begun_it(start):
    queue = start(clock=Clock(), jobs={"task": JobDefinition(lambda: None, kind="task")})
    job_id = queue.add(expires=5)
    queue.fail(queue.take(), retry=False, unfit=True)
    queue.advance(5)
    assert queue.status(job_id) == "discarded"
