"""Signals and endings that race waits, timeouts, cancels and lapses. PostgreSQL has three services."""

from contextlib import ExitStack

import pytest

from tests.queue.conftest import empty
from tests.queue.test_races import race
from tests.support.queue import Clock, RunningQueue, ids
from tests.support.waiting import until

ROUNDS = 15
PAID = {"type": "signal", "signals": ["paid"], "seconds": 30}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def services(request, tmp_path_factory):
    urls, clock = [f"sqlite:///{tmp_path_factory.mktemp('queue')}/queue.db"], Clock()
    if request.param == "postgresql":
        urls = [request.getfixturevalue("postgres").new_database()] * 3
    with ExitStack() as stack:
        yield [stack.enter_context(RunningQueue(url, clock=clock)) for url in urls]


def rounds(services):
    for _ in range(ROUNDS):
        empty(queue := services[0])
        queue.add(kind="parent")
        yield queue, queue.take()


def together(services, *actions):
    return race(services, len(actions), lambda each, number: actions[number](each))


def test_a_signal_that_races_the_wait_is_not_missed_and_counts_once(services):
    for queue, job in rounds(services):
        queue.ask(job, **PAID)
        signal = lambda each: each.signal("paid", idempotency_key="k")  # noqa: E731
        together(services, lambda each, job=job: each.suspend(job), signal, signal)
        queue.advance(0)
        job = queue.take()
        assert [queue.ask(job, **PAID, number=n)["status"] for n in (0, 1)] == ["succeeded", "waiting"]


@pytest.mark.parametrize("ending", ["success", "failure", "cancel"])
def test_an_ending_that_races_the_wait_is_not_missed(services, ending):
    for queue, parent in rounds(services):
        queue.add(parent_id=parent["job_id"])
        child = queue.jobs()[1] if ending == "cancel" else queue.take()
        queue.ask(parent, "child", child_id=child["job_id"])
        end = {
            "success": lambda each, child=child: each.finish(child),
            "failure": lambda each, child=child: each.fail(child, retry=False),
            "cancel": lambda each, child=child: each.post(f"/v1/jobs/{child['job_id']}/cancel"),
        }
        together(services, lambda each, parent=parent: each.suspend(parent), end[ending])
        queue.advance(0)
        assert ids(queue.claim()) == [parent["job_id"]]


def test_a_signal_that_races_the_timeout_is_taken_exactly_once(services):
    for queue, job in rounds(services):
        queue.ask(job, **PAID)
        queue.suspend(job)
        queue.clock.now += 30

        def look(each):
            each.advance(0)
            return (job := each.take()), each.ask(job, **PAID)["status"]

        (job, first), _ = together(services, look, lambda each: each.signal("paid"))
        second = queue.ask(job, **PAID, number=1)["status"]
        assert (first, second) in (("succeeded", "waiting"), ("timed_out", "succeeded"))


def test_a_signal_that_races_a_cancel_is_there_for_the_retry(services):
    for queue, job in rounds(services):
        queue.ask(job, **PAID)
        path = f"/v1/jobs/{job['job_id']}"
        actions = [
            lambda each, job=job: each.suspend(job),
            lambda each, path=path: each.post(f"{path}/cancel"),
            lambda each: (each.signal("paid"), each.advance(0)),
        ]
        together(services, *actions)
        assert queue.counts() == {"cancelled": 1}
        queue.post(f"{path}/retry")
        assert queue.ask(queue.take(), **PAID)["status"] == "succeeded"


def test_a_step_that_races_a_lapse_is_either_refused_or_seen_by_the_next_attempt(services):
    for queue, job in rounds(services):
        queue.clock.now += 61

        def take_over(each):
            each.advance(0)
            return each.ask(until(each.claim)[0], result="new")["result"]  # a claim skips a locked job

        old, seen = together(services, lambda each, job=job: each.ask(job, result="old"), take_over)
        assert seen == ("new" if old.get("lost") else "old")


def test_a_failure_reopens_the_waits_beside_it_and_not_one_that_was_handled(queue):
    children = [queue.add(max_attempts=1) for _ in range(3)]
    handled, *together = queue.claim()
    queue.fail(handled)
    parent_id = queue.add(max_attempts=1)
    parent = queue.take()

    def ask(child_id):
        queue.advance(0.1)
        return queue.ask(parent, "child", child_id, child_id=child_id)["status"]

    assert list(map(ask, children)) == ["failed", "waiting", "waiting"]
    queue.fail(*together)
    assert list(map(ask, children)) == ["failed"] * 3
    queue.fail(parent, failed_child=children[-1])
    steps = queue.read(f"/v1/jobs/{parent_id}/steps")["steps"]
    assert [each["status"] for each in steps] == ["failed", "waiting", "waiting"]
