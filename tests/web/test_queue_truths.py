"""The queue's views say what is so, and their actions cover what was confirmed, on both databases."""

from playwright.sync_api import expect

from bridge.jobs.declaring.definition import JobDefinition
from tests.support.queue import Clock, RunningQueue, ids, ticket


def test_an_action_covers_the_jobs_that_it_counted(tab, queue):
    queue.bulk([{"max_attempts": 1}] * 25)
    counted = queue.claim(2)
    tab.open(queue, "jobs?status=running")
    tab.by_keyboard("Cancel matching…")
    expect(tab.button("Cancel 2 jobs")).to_be_visible()
    queue.fail(*counted, error_type="Early")
    others = queue.claim(2)
    tab.by_keyboard("Cancel 2 jobs")
    tab.says("Cancelled 0 jobs. The status of 2 jobs had changed")
    assert not any(queue.job(each)["cancelling"] for each in ids(others))

    tab.open(queue, "jobs?status=failed")
    tab.by_keyboard("Retry matching…")
    expect(tab.button("Retry 2 jobs")).to_be_visible()
    queue.fail(*others, *queue.claim(), error_type="Late")
    tab.by_keyboard("Retry 2 jobs")
    tab.says("Retried 2 jobs.")
    assert ids(queue.jobs(status="ready")) == ids(counted)

    queue.fail(queue.take(), error_type="Rare")
    tab.open(queue, "jobs?error_type=Rare")
    expect(tab.rows).to_have_count(1)
    expect(tab.rows.locator("[data-label=Ended]")).to_contain_text(":00")


def test_the_empty_key_selects_only_itself_and_tenants_are_ranked(tab, queue):
    queue.bulk([{"concurrency": {}, "tenant": "small"}] * 2)
    queue.advance(125)
    queue.bulk([{"concurrency": {"key": "other"}, "tenant": "big"}] * 4 + [{}])
    tab.open(queue, "tenants")
    expect(tab.rows).to_have_text(["big4130 s", "small2112 min 5 s"])
    tab.by_keyboard("Keys")
    tab.by_keyboard("(no key)")
    tab.by_keyboard("Cancel matching…")
    tab.by_keyboard("Cancel 1 job")
    tab.says("Cancelled 1 job")
    assert [job["tenant"] for job in queue.jobs(status="cancelled")] == ["small"]


def test_a_job_says_why_it_waits(tab, queue):
    debounced = queue.add(coalesce={"debounce": 30})
    queue.advance(10)
    queue.submit(coalesce={"debounce": 30})
    shared = {"rate_limit": {"limit": 1, "per": 60, "group": "api"}}
    queue.bulk([shared | {"kind": "other"}] * 101)
    last, stuck = queue.add(**shared), queue.add(queue="busy")
    queue.take(queues=["default"], worker="w2")
    running = queue.take(queues=["busy"])
    queue.post(f"/v1/jobs/{stuck}/cancel")
    queue.work(renew=[ticket(running, stuck=True)])
    queue.run(queue.service.timer.note_workers())
    for job_id, words in (
        (debounced, "It is debounced, and falls due in 30 s"),
        (last, "At least 100 jobs are ahead of it"),
        (stuck, "The cancel cannot interrupt it"),
    ):
        tab.open(queue, f"jobs/{job_id}")
        tab.shows(words)
        assert "`" not in tab.main.inner_text() and "Lease ends" not in tab.main.inner_text()


def test_a_retry_keeps_a_jobs_time_but_not_its_back_off(queue):
    failing = queue.add(retry_delay=600)
    queue.fail(queue.take())
    tomorrow = queue.add(delay=86_400)
    due = queue.job(tomorrow)["run_at"]
    queue.post("/v1/jobs/cancel", {"all": True})
    queue.post("/v1/jobs/retry", {"status": "cancelled"})
    assert (queue.statuses([failing, tomorrow]), queue.job(tomorrow)["run_at"]) == (
        ["ready", "scheduled"],
        due,
    )


def test_a_batch_says_what_became_of_its_jobs(tab, queue):
    shed = [{"kind": "task", "concurrency": {"on_conflict": "discard"}}] * 5
    queue.expect(202, "POST", "/v1/batches", {"jobs": shed, "metadata": {"region": "Übersee"}})
    queue.run_next()
    queue.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}]})
    queue.fail(failed := queue.take(), retry=False)
    queue.post(f"/v1/jobs/{failed['job_id']}/retry")
    tab.open(queue, "batches")
    tab.shows("5 of 5 ended · 1 succeeded · 4 discarded", "1 of 1 ended · 1 retried or deleted")
    tab.search("übersee")
    expect(tab.rows).to_have_count(1)


def test_rows_stay_under_a_resting_pointer_and_a_bad_filter_gets_a_sentence(tab, sqlite_url):
    jobs = {"task": JobDefinition(lambda: None, "0 10 * * *", kind="task", timezone="UTC+2")}
    with RunningQueue(sqlite_url, clock=Clock(), jobs=jobs) as queue:
        queue.add()
        tab.open(queue, "jobs")
        tab.rows.hover()
        queue.add()
        tab.tick()
        expect(tab.staleness).to_contain_text("the pointer is on the list")
        expect(tab.rows).to_have_count(1)
        tab.title.hover()
        tab.tick()
        expect(tab.rows).to_have_count(2)

        for view, words in (
            ("recurring", "10:00:00 in UTC+2"),
            ("jobs?status=dnoe", 'The filter status cannot be "dnoe".'),
            ("jobs?colour=red", 'This view has no filter "colour".'),
        ):
            tab.open(queue, view)
            tab.shows(words)
        tab.forgive("status of 422")
