import pytest

from tests.support.queue import ids, ticket

ONE = {"key": "a", "limit": 1}


def fates(results):
    return [result["status"] if result["outcome"] == "created" else result["outcome"] for result in results]


def test_blocked_jobs_are_released_by_priority_then_age(queue):
    jobs = [queue.add(concurrency=ONE, priority=priority) for priority in (3, 1, 0, 1)]
    assert queue.counts() == {"ready": 1, "blocked": 3}
    assert [queue.run_next()["job_id"] for _ in jobs] == [jobs[n] for n in (0, 2, 1, 3)]
    assert queue.sql("SELECT id FROM queue_slots") == []


def test_a_key_spans_queues_and_spans_kinds_only_through_a_group(queue):
    grouped = ONE | {"group": "task"}
    jobs = [{"queue": "one"}, {"queue": "two"}, {"kind": "other"}, {"kind": "third", "concurrency": grouped}]
    assert fates(queue.bulk([{"concurrency": ONE} | job for job in jobs])) == ["ready", "blocked"] * 2


@pytest.mark.parametrize("number", [7, 2**63 - 1])
def test_a_key_sent_as_an_integer_is_the_same_as_its_text(any_queue, number):
    jobs = [{"concurrency": {"key": key}} for key in (number, str(number))]
    assert fates(any_queue.bulk(jobs)) == ["ready", "blocked"]


def test_the_latest_limit_applies_and_those_in_line_go_first(queue):
    jobs = [queue.add(concurrency=ONE) for _ in range(3)]
    jobs.append(queue.add(concurrency=ONE | {"limit": 3}))
    assert queue.statuses(jobs) == ["ready", "ready", "ready", "blocked"]
    queue.add(concurrency=ONE, delay=60)
    first, second, third = queue.claim()
    queue.finish(first, second)
    assert queue.claim() == []
    queue.finish(third)
    assert ids(queue.claim()) == jobs[3:]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"on_conflict": "discard"}, ["ready", "discarded", "discarded"]),
        ({"max_blocked": 0}, ["ready", "dropped", "dropped"]),
        ({"max_blocked": 1}, ["ready", "blocked", "dropped"]),
    ],
)
def test_a_shed_job_is_kept_with_its_reason_and_counted(queue, policy, expected):
    results = queue.bulk([{"concurrency": ONE | policy}] * 3)
    assert fates(results) == expected
    shed = queue.job(results[2]["job_id"])
    assert shed["status"] == "discarded" and next(iter(policy)) in shed["reason"]
    line = (
        f'sbridge_queue_outcomes_total{{kind="task",outcome="{expected[2]}"}} {expected.count(expected[2])}'
    )
    assert line in queue.request("GET", "/metrics").text


def test_a_scheduled_job_is_judged_when_it_falls_due(queue):
    policy = ONE | {"on_conflict": "discard"}
    jobs = [queue.add(concurrency=policy, delay=delay) for delay in (0, 5, 10)]
    queue.advance(5)
    queue.run_next()
    queue.advance(5)
    assert queue.statuses(jobs) == ["succeeded", "discarded", "ready"]


def test_no_retry_is_shed(queue):
    policy = ONE | {"on_conflict": "discard"}
    failed, by_hand = queue.add(concurrency=policy), queue.submit(concurrency=policy)["job_id"]
    queue.fail(queue.take())
    holder = queue.add(concurrency=policy)
    running = queue.take()
    queue.post(f"/v1/jobs/{by_hand}/retry")
    queue.advance(3)
    assert queue.statuses([failed, by_hand]) == ["blocked", "blocked"]
    queue.work(release=[ticket(running)])
    assert queue.statuses([failed, by_hand, holder]) == ["blocked", "ready", "blocked"]


def test_a_slot_has_no_timer_and_is_freed_once(queue):
    queue.bulk([{"concurrency": ONE}] * 3)
    job = queue.take(lease=10**6)
    queue.advance(10**6 - 1)
    assert queue.claim() == []
    queue.finish(job, job)
    queue.finish(job)
    assert queue.counts() == {"succeeded": 1, "ready": 1, "blocked": 1}
