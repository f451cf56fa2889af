"""Steps, signals and waits, as a worker in any language uses them."""

import pytest

from tests.queue.api.test_access import TOKENS, bearer
from tests.support.queue import ids, ticket

DAY = 86_400
ORDERED = {"concurrency": {"key": "k", "group": "g", "ordered": True}}


def running(queue, **fields):
    queue.add(**fields)
    return queue.take(kinds=[fields.get("kind", "task")])


def waiting_for_child(queue, **fields):
    parent = running(queue, kind="parent")
    child = queue.add(kind="child", parent_id=parent["job_id"], **fields)
    assert queue.ask(parent, "child", child_id=child)["status"] == "waiting"
    queue.suspend(parent)
    return parent["job_id"], child


def woken(queue, **fields):
    queue.advance(0)
    return queue.claim(**fields)


def test_a_step_is_recorded_once_and_only_by_the_current_attempt(queue):
    first = running(queue)
    assert queue.ask(first, result=1)["result"] == queue.ask(first, result=2)["result"] == 1
    queue.advance(61)
    assert queue.ask(first, name="late") == {"lost": True}
    second = queue.take()
    asks = [ticket(first, step={"type": "step", "name": "late"}), {"step": 1}, ticket(second, recall=0)]
    stale, bad, recalled = queue.work(asks=asks)["answers"]
    assert stale == {"lost": True} and bad["refused"]["code"] == 422
    assert [(each["name"], each["result"]) for each in recalled["steps"]] == [("name", 1)]


def test_a_waiting_job_spends_nothing_and_says_what_it_waits_for(queue):
    job = running(queue, max_attempts=1, concurrency={"limit": 1})
    queue.ask(job, "signal", signals=["a", "b"], seconds=60)
    queue.suspend(job)
    read = queue.job(job["job_id"])
    assert (read["status"], read["error"], read["waits_for"]["signals"]) == ("scheduled", None, ["a", "b"])
    other = running(queue, concurrency={"limit": 1})
    queue.signal("b", {"n": 1})
    assert woken(queue) == [] and queue.job(job["job_id"])["waits_for"] is None
    queue.finish(other)
    assert queue.ask(queue.take(), "signal", signals=["a", "b"])["result"] == {"name": "b", "data": {"n": 1}}
    assert queue.sql("SELECT seq FROM queue_waits UNION ALL SELECT since FROM queue_wakes") == []


def test_an_ordered_job_keeps_its_key_and_cannot_wait_for_a_child_that_needs_it(queue):
    job = running(queue, **ORDERED)
    later = queue.add(kind="child", **ORDERED)
    assert "ordered concurrency key" in queue.ask(job, "child", child_id=later)["refused"]["detail"]
    queue.ask(job, "signal", signals=["a"])
    queue.suspend(job)
    queue.advance(1000 * DAY)
    assert queue.claim() == []
    queue.signal("a")
    assert ids(woken(queue)) == [job["job_id"]]


@pytest.mark.parametrize(("after", "status"), [(9, "succeeded"), (11, "timed_out")])
def test_a_signal_counts_if_it_came_in_time_however_late_the_job_looks(queue, after, status):
    job = running(queue)
    queue.ask(job, "signal", signals=["a"], seconds=10)
    queue.suspend(job)
    queue.advance(after)
    queue.signal("a")
    queue.advance(100)
    job = queue.take()
    assert queue.ask(job, "signal", signals=["a"], seconds=10)["status"] == status
    assert (queue.ask(job, "signal", number=1, signals=["a"])["status"] == "waiting") == (after == 9)


def test_waits_in_one_call_take_different_signals(queue):
    job = running(queue)
    queue.signal("a", 1), queue.signal("b", 2)
    asks = [
        ticket(job, step={"type": "signal", "name": "n", "number": n, "signals": ["b", "a"]})
        for n in range(3)
    ]
    results = [each["steps"][0]["result"] for each in queue.work(asks=asks)["answers"]]
    assert results == [{"name": "a", "data": 1}, {"name": "b", "data": 2}, None]


def test_one_signal_wakes_any_number_of_jobs(queue):
    queue.bulk([{}] * 600), queue.bulk([{}] * 600)
    for jobs in (queue.claim(600), queue.claim(600)):
        queue.work(asks=[ticket(job, step={"type": "signal", "name": "n", "signals": ["a"]}) for job in jobs])
        queue.finish(*jobs, ok=False, waits=True)
    queue.signal("a")
    queue.advance(0)
    assert queue.counts() == {"ready": 1200}


def test_a_signal_is_kept_for_thirty_days_and_a_repeat_counts_once(queue):
    for _ in range(2):
        queue.signal("a", 1, idempotency_key="k")
    assert queue.signal("a", 2, 422, idempotency_key="k")["code"] == "idempotency_key_reused"
    for days, kept in ((29, 1), (2, 0)):
        queue.advance(days * DAY)
        queue.sweep()
        assert len(queue.sql("SELECT seq FROM queue_signals")) == kept


def test_a_cancel_takes_along_children_and_grandchildren_that_are_waited_for(queue):
    parent, child = waiting_for_child(queue)
    bystander = queue.add(kind="other", parent_id=parent)
    taken = queue.take(kinds=["child"])
    queue.ask(taken, "child", child_id=(grandchild := queue.add(parent_id=child)))
    queue.suspend(taken)
    queue.post(f"/v1/jobs/{parent}/cancel")
    assert queue.statuses([parent, child, grandchild, bystander]) == ["cancelled"] * 3 + ["ready"]
    assert woken(queue, kinds=["parent", "child"]) == [] and queue.sql("SELECT seq FROM queue_waits") == []


@pytest.mark.parametrize(
    "fields", [{"coalesce": {}}, {"idempotency_key": "k"}, {}], ids=["call", "key", "wait"]
)
def test_a_cancel_spares_a_child_that_another_has_joined(queue, fields):
    parent, child = waiting_for_child(queue, **fields)
    if fields:
        assert queue.submit(kind="child", **fields)["job_id"] == child
    else:
        queue.ask(other := running(queue), "child", child_id=child)
        queue.suspend(other)
    queue.post(f"/v1/jobs/{parent}/cancel")
    assert ids(queue.claim()) == [child]


def test_a_child_with_a_rate_limit_still_starts_when_it_is_waited_for(queue):
    parent, _ = waiting_for_child(queue, rate_limit={"limit": 1, "per": 1})
    queue.run_next()
    assert ids(woken(queue)) == [parent]


def test_steps_and_children_last_as_long_as_their_job(queue):
    parent, child = waiting_for_child(queue)
    queue.run_next()
    queue.advance(100 * DAY)
    queue.sweep()
    job = queue.take()
    assert queue.ask(job, "child", child_id=child)["status"] == "succeeded"
    queue.finish(job)
    for _ in range(2):
        queue.advance(100 * DAY)
        queue.sweep()
    assert queue.jobs(parent_id=parent) == [] == queue.sql("SELECT id FROM queue_steps")


def test_large_steps_come_in_pages(queue):
    job = running(queue)
    for number in range(5):
        queue.ask(job, number=number, result="x" * 600_000)
    path = f"/v1/jobs/{job['job_id']}/steps"
    pages = [queue.read(path, cursor=cursor) for cursor in (0, 2, 4)]
    assert [(len(each["steps"]), each["next_cursor"]) for each in pages] == [(2, "2"), (2, "4"), (1, None)]
    assert len(queue.read(path, results="false")["steps"]) == 5
    assert queue.ask(job, number=5, result="x" * 2**20)["refused"]["code"] == 413


def test_a_job_that_waits_for_nothing_fails(any_queue):
    any_queue.suspend(job := running(any_queue))
    assert "has no wait" in any_queue.job(job["job_id"])["error"]


def test_a_submit_token_sends_signals_but_reads_no_result_and_no_childs_id(start):
    queue = start(**TOKENS)
    queue.http.headers.update(bearer("admin"))
    parent = running(queue)
    queue.ask(parent, result="secret")
    queue.ask(parent, "child", child := queue.add(kind="child", parent_id=parent["job_id"]), child_id=child)
    queue.suspend(parent)
    queue.http.headers.update(bearer("one"))
    queue.signal("a")
    seen = str([queue.read(f"/v1/jobs/{parent['job_id']}/steps"), queue.job(parent["job_id"])])
    assert "waiting" in seen and "secret" not in seen and child not in seen
