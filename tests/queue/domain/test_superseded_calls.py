"""Under `replace`, no call starts after a newer one has."""

import pytest

from bridge.jobs.work import WorkRequest
from bridge.queue.domain.claims import Claimed, JobClaimer
from tests.support.queue import Clock, ids, ticket

DAY = 86_400


def price(n, key="sku", **fields):
    order = None if n is None else f"{n}-0"
    return {"coalesce": {"key": key, "mode": "replace"}, "job_order": order, "args": {"n": n}, **fields}


def is_superseded(queue, job_id):
    job = queue.job(job_id)
    return job["status"] == "discarded" and job["reason"].startswith("superseded")


def test_an_older_call_is_discarded_and_its_neighbours_are_not(queue):
    queue.add(**price(10))
    queue.take()
    others = [price(9, "other"), price(9, kind="other"), price(9) | {"coalesce": {"key": "sku"}}]
    older, delayed, *kept = queue.bulk([price(9), price(9, delay=5), *others])
    assert (older["outcome"], older["status"], delayed["status"]) == ("discarded",) * 3
    assert is_superseded(queue, older["job_id"])
    assert ids(queue.claim()) == ids(kept)


@pytest.mark.parametrize("n", [10, 11, None])
def test_an_equal_newer_or_missing_order_runs(queue, n):
    queue.add(**price(10))
    queue.run_next()
    queue.add(**price(n))
    assert queue.submit(**price(9))["outcome"] == "discarded"
    assert queue.take()["args"] == {"n": n}


@pytest.mark.parametrize("how", ["fails", "waits", "crashes", "lapses", "by hand", "in bulk"])
def test_a_retry_of_an_older_call_is_discarded(queue, how):
    older = queue.add(**price(1))
    attempt = queue.take(lease=5)
    if how in ("waits", "by hand", "in bulk"):
        queue.fail(attempt, retry=how == "waits")
    queue.add(**price(2))
    queue.run_next()
    match how:
        case "fails":
            queue.fail(attempt)
        case "crashes":
            queue.work(crashed=[ticket(attempt)])
        case "by hand":
            assert queue.post(f"/v1/jobs/{older}/retry")["status"] == "discarded"
        case "in bulk":
            queue.post("/v1/jobs/retry", {"all": True})
        case _:
            queue.advance(5)
    assert is_superseded(queue, older)
    assert queue.claim() == []


@pytest.mark.parametrize("together", [False, True])
def test_a_ready_retry_that_is_overtaken_does_not_start(queue, together):
    older = queue.add(**price(1, priority=1))
    queue.work(release=[ticket(queue.take())])
    newer, last = queue.add(**price(2)), queue.add(priority=2)
    claimed = queue.claim(2) if together else [queue.take(), queue.take()]
    assert ids(claimed) == [newer, last]
    assert is_superseded(queue, older)


@pytest.mark.parametrize("limit", [{"concurrency": {}}, {"rate_limit": {"limit": 1, "per": 5}}])
def test_an_overtaken_retry_gives_its_turn_to_the_next_job(queue, limit):
    queue.add(**price(1, priority=1, **limit))
    queue.work(release=[ticket(queue.take())])
    waiting = queue.add(priority=1, **limit)
    queue.add(**price(2))
    queue.run_next()
    queue.advance(5)
    assert ids(queue.claim()) == [waiting]


def test_a_key_remembers_for_a_week_even_if_its_job_is_deleted(queue):
    job_id = queue.add(**price(2))
    queue.run_next()
    queue.expect(200, "DELETE", f"/v1/jobs/{job_id}")
    for days, outcome in [(6.9, "discarded"), (0.2, "created")]:
        queue.advance(days * DAY)
        queue.sweep()
        assert queue.submit(**price(1))["outcome"] == outcome


def test_of_two_racing_claims_the_older_call_does_not_commit_last(start, postgres):
    url, clock = postgres.new_database(), Clock()
    one, other = start(url, clock=clock), start(url, clock=clock)
    older = one.add(**price(1))
    one.work(release=[ticket(one.take())])
    newer, started = one.add(**price(2)), []

    def claim_slowly(tx):
        claim = JobClaimer(tx, WorkRequest(worker="test", claim=1), Claimed("test"))
        claim.fill()
        started.extend(other.claim())
        return claim.jobs

    assert one.run(one.service.store.write(claim_slowly)) == []
    assert ids(started) == [newer]
    assert is_superseded(one, older)


def test_a_call_without_an_order_does_not_let_an_older_one_in(queue):
    queue.bulk([price(5), price(None), price(3)])
    assert queue.take()["args"] == {"n": None}
