import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.queue import ids

DAY = 86_400


def test_each_action_needs_the_right_status(queue):
    job = f"/v1/jobs/{queue.add()}"
    steps = [
        ("POST", "/retry", 409),
        ("DELETE", "", 409),
        ("POST", "/cancel", 200),
        ("POST", "/cancel", 409),
        ("DELETE", "", 200),
        ("POST", "/retry", 404),
    ]
    for method, action, code in steps:
        queue.expect(code, method, job + action)
    assert queue.counts() == {}


def test_a_retry_that_comes_before_a_cancel_takes_effect_says_so(queue):
    job = f"/v1/jobs/{queue.add()}"
    queue.take()
    assert "cancel" not in queue.expect(409, "POST", f"{job}/retry")["detail"]
    queue.post(f"{job}/cancel")
    assert "until its cancel has taken effect" in queue.expect(409, "POST", f"{job}/retry")["detail"]


def test_a_paused_queue_takes_submits_and_gives_no_job(queue):
    queue.post("/v1/queues/mail%2Fbulk/pause")
    held, free = queue.add(queue="mail/bulk"), queue.add()
    assert queue.read("/v1/stats")["paused"] == ["mail/bulk"]
    assert ids(queue.claim()) == [free]
    queue.post("/v1/queues/mail%2Fbulk/resume")
    assert ids(queue.claim()) == [held]


def test_clear_frees_slots_and_keys_and_leaves_running_jobs(queue):
    running = queue.add()
    queue.take()
    cleared = [queue.add(concurrency={}, coalesce={}), queue.add(concurrency={}), queue.add(delay=5)]
    elsewhere = queue.add(concurrency={}, queue="other")
    assert queue.post("/v1/queues/default/clear")["cancelled"] == 3
    assert queue.statuses([running, *cleared, elsewhere]) == ["running", *["cancelled"] * 3, "ready"]
    queue.add(coalesce={})


def test_listing_filters_and_pages(queue):
    jobs = ids(queue.bulk([{"kind": f"k{n % 2}", "queue": f"q{n % 3}", "delay": n // 9} for n in range(12)]))
    assert ids(queue.jobs(limit=5, status="", cursor="")) == jobs
    assert ids(queue.jobs(kind="k0", limit=2)) == jobs[::2]
    assert ids(queue.jobs(status="ready", queue="q1", limit=1)) == jobs[1:9:3]
    assert queue.read("/v1/jobs", limit=12)["next_cursor"] is None
    assert queue.read("/v1/stats")["queues"]["q0"]["scheduled"] == 1


@pytest.mark.parametrize("query", ["status=done", "limit=0", "limit=1001", "cursor=x", "kind=%00", "batch=1"])
def test_a_bad_query_is_refused_by_name(any_queue, query):
    assert any_queue.expect(422, "GET", f"/v1/jobs?{query}")["detail"].startswith(query.split("=")[0])


def test_many_statuses_are_read_in_one_call(queue):
    failed, ready = queue.add(max_attempts=1), queue.add()
    queue.fail(queue.take())
    link = queue.request("GET", f"/v1/jobs/{ready}").links["statuses"]["url"]
    found = queue.post(link, {"job_ids": [failed, "unknown\0", ready]})["jobs"]
    assert [(job["job_id"], job["status"], job["error"]) for job in found] == [
        (failed, "failed", "it broke"),
        (ready, "ready", None),
    ]


def test_retention_removes_ended_jobs_but_not_failed_ones_or_the_totals(queue):
    queue.bulk([{"correlation_id": "c"}] * 1000)
    queue.add()
    queue.finish(*queue.claim() + queue.claim())
    queue.add(max_attempts=1)
    queue.fail(queue.take())
    queue.add(queue='odd "name"')
    queue.advance(7 * DAY - 1)
    queue.sweep()
    assert queue.counts() == {"succeeded": 1001, "failed": 1, "ready": 1}
    queue.advance(2)
    queue.sweep()
    assert queue.counts() == {"failed": 1, "ready": 1}
    assert queue.sql("SELECT seq FROM queue_correlations") == []
    families = text_string_to_metric_families(queue.request("GET", "/metrics").text)
    samples = {tuple(sample.labels.values()): sample.value for each in families for sample in each.samples}
    assert (samples["task", "succeeded"], samples['odd "name"', "ready"]) == (1001, 1)
