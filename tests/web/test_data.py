"""What the views are given, on both databases."""

from bridge.jobs.declaring.definition import JobDefinition
from bridge.queue.storage import page_queries
from tests.support.queue import Clock, RunningQueue, ids


def found(queue, /, **query):
    return ids(queue.read("/page/jobs", **query)["jobs"])


def call_as_worker(queue, **fields):
    queue.work(**fields)
    queue.run(queue.service.timer.note_workers())


def causes(queue, job_id):
    holdups = queue.read(f"/page/jobs/{job_id}")["waiting"]
    assert all(each.pop("text") for each in holdups)
    return holdups


def test_overview_counts_and_finds_the_oldest_waiting_job(queue):
    assert queue.read("/page/overview")["oldest"] is None
    start = queue.clock.now
    queue.add(queue="a", delay=999)
    queue.add(queue="b", concurrency={})
    blocked = queue.add(queue="b", concurrency={})
    queue.take()
    queue.advance(5)
    ready = queue.add(queue="a", kind="other")
    queue.post("/v1/queues/c/pause")

    data = queue.read("/page/overview")
    assert (data["now"], data["oldest"]) == (start + 5, {"job_id": blocked, "due_since": start})
    assert data["jobs"] == queue.read("/v1/stats")["jobs"]
    assert [(q["name"], q["paused"], q["oldest"] and q["oldest"]["job_id"]) for q in data["queues"]] == [
        ("a", False, ready),
        ("b", False, blocked),
        ("c", True, None),
    ]

    more = [f"d{number:02}" for number in range(98)]
    for name in more:
        queue.post(f"/v1/queues/{name}/pause")
    data = queue.read("/page/overview")
    assert ([q["name"] for q in data["queues"]], data["queue_count"]) == (["a", "c", *more], 101)


def test_a_wait_is_counted_from_when_the_job_fell_due(queue):
    start, retried = queue.clock.now, queue.add()
    queue.fail(queue.take(), retry=False)
    delayed = queue.add(delay=45)
    queue.advance(86_400)
    queue.post(f"/v1/jobs/{retried}/retry")
    assert queue.read("/page/overview")["oldest"] == {"job_id": delayed, "due_since": start + 45}
    queue.post(f"/v1/jobs/{delayed}/cancel")
    assert queue.read("/page/overview")["oldest"] == {"job_id": retried, "due_since": start + 86_400}


def test_overview_has_the_last_hour_the_savings_and_the_live_workers(queue):
    queue.bulk([{"coalesce": {}}] * 3)
    queue.run_next(worker="gone")
    queue.run(queue.service.timer.note_workers())
    queue.advance(3600)
    queue.bulk([{"concurrency": {"on_conflict": "discard"}}] * 2)
    queue.fail(queue.take(), retry=False)
    queue.add()
    queue.take(worker="busy", lease=600)
    queue.run(queue.service.timer.note_workers())
    queue.advance(120)
    queue.work(worker="idle")
    queue.run(queue.service.timer.note_workers())

    data, now = queue.read("/page/overview"), queue.clock.now
    assert [minute["at"] for minute in data["minutes"]] == [now - 60 * n for n in range(59, -1, -1)]
    assert [m for m in data["minutes"] if len(m) > 1] == [{"at": now - 120, "failed": 1, "discarded": 1}]
    assert data["ever"] == {"coalesced": 2, "succeeded": 1, "failed": 1, "discarded": 1}
    takes_all = {"queues": None, "kinds": None}
    assert data["workers"] == [
        {"name": "busy", "seen_at": now - 120, "running": 1, "live": False, "takes": takes_all},
        {"name": "idle", "seen_at": now, "running": 0, "live": True, "takes": None},
    ]


def test_a_dead_worker_is_not_seen_again_by_a_restart(database_url):
    clock = Clock()
    with RunningQueue(database_url, clock=clock) as queue:
        queue.add()
        queue.take(worker="dead")
    clock.now += 300
    with RunningQueue(database_url, clock=clock) as queue:
        [worker] = queue.read("/page/overview")["workers"]
        assert (worker["seen_at"], worker["live"]) == (clock.now - 300, False)


def test_a_job_that_no_live_worker_takes_blames_nothing_else(queue):
    job_id = ids(queue.bulk([{"rate_limit": {"limit": 1, "per": 600}}] * 3))[-1]
    assert causes(queue, job_id) == [{"cause": "no_worker"}]
    for missing, takes in (("kind", {"kinds": ["other"]}), ("queue", {"queues": ["other"]})):
        call_as_worker(queue, worker=missing, **takes)
        assert causes(queue, job_id) == [{"cause": f"no_worker_for_{missing}"}]
    call_as_worker(queue, kinds=["task"], queues=["default"])
    assert [why["cause"] for why in causes(queue, job_id)] == ["rate_limit"]
    queue.advance(61)
    assert causes(queue, job_id) == [{"cause": "no_worker"}]


def test_jobs_are_filtered_paged_and_searched(queue):
    many = ids(queue.bulk([{"queue": "bulk"}] * 51))
    holder = queue.add(kind="other", coalesce={}, headers={"X-Correlation-Id": "first"})
    queue.submit(kind="other", coalesce={}, headers={"X-Correlation-Id": "it%27s%20100%25"})
    child = queue.add(delay=9, headers={"X-Correlation-Id": holder})

    page = queue.read("/page/jobs", queue="bulk")
    assert (page["queues"], page["kinds"]) == (["bulk", "default"], ["other", "task"])
    assert ids(page["jobs"]) == many[:0:-1]
    assert found(queue, queue="bulk", cursor=page["next_cursor"]) == many[:1]
    assert found(queue, status="scheduled") == [child]
    assert found(queue, search="first") == found(queue, search="it's 100%") == [holder]
    assert found(queue, search=holder) == [child, holder]
    assert found(queue, search=holder, kind="other") == [holder]
    for nothing in ("%", "\0", "x" * 2000, "0" * 20 + holder[20:]):
        assert found(queue, search=nothing) == []
    assert "status" in queue.expect(422, "GET", "/page/jobs?status=odd")["detail"]


def test_part_of_a_job_id_or_a_batch_id_is_found(queue):
    job_id = queue.add()
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}] * 2})["batch_id"]
    for text in (job_id[-8:], job_id[:8], f" {job_id.upper()} "):
        page = queue.read("/page/jobs", search=text)
        assert (ids(page["jobs"]), page["selection"]) == ([job_id], None)
    for text in (batch_id, batch_id[-8:]):
        page = queue.read("/page/jobs", search=text)
        assert (page["total"], page["selection"]) == (2, {"batch_id": batch_id})
        assert [batch["batch_id"] for batch in queue.read("/page/batches", search=text)["batches"]] == [
            batch_id
        ]


def test_the_start_of_an_old_jobs_id_is_found_on_a_later_page(queue, monkeypatch):
    monkeypatch.setattr(page_queries, "REACH", 3)
    old, *_ = ids(queue.bulk([{}] * 5))
    first = queue.read("/page/jobs", search=old[:10])
    assert (first["jobs"], first["total"], first["selection"]) == ([], None, None)
    second = queue.read("/page/jobs", search=old[:10], cursor=first["next_cursor"])
    assert (ids(second["jobs"]), second["next_cursor"]) == ([old], None)
    assert queue.read("/page/jobs", search="f" * 32)["next_cursor"] is None


def test_a_dialog_counts_a_batchs_jobs_by_status_and_filter(queue):
    members = [{"kind": kind} for kind in "aaab"]
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": members})["batch_id"]
    queue.add(kind="a")
    queue.fail(queue.take(kinds=["a"]), retry=False)
    queue.take(kinds=["a"])

    def counted(action, **filters):
        return queue.post(f"/v1/jobs/{action}", {"batch_id": batch_id, "dry_run": True, **filters})["jobs"]

    assert counted("cancel") == {"running": 1, "ready": 2}
    assert counted("cancel", kind="b") == {"ready": 1}
    assert counted("cancel", queue="other") == {}
    assert counted("retry") == {"failed": 1}


def test_a_batch_tells_cancelled_jobs_from_failed_ones(queue):
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}] * 3})["batch_id"]
    queue.fail(failed := queue.take(), retry=False)
    queue.post(f"/v1/batches/{batch_id}/cancel")
    assert queue.read(f"/page/batches/{batch_id}")["ended"] == {"failed": 1, "cancelled": 2}
    queue.expect(200, "DELETE", f"/v1/jobs/{failed['job_id']}")
    assert queue.read(f"/page/batches/{batch_id}")["ended"] == {"cancelled": 2}
    queue.expect(404, "GET", "/page/batches/0")


def test_a_huge_batch_is_looked_through_in_parts(queue, monkeypatch):
    monkeypatch.setattr(page_queries, "REACH", 3)
    members = [{"kind": kind} for kind in "abaaab"]
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": members})["batch_id"]
    queue.add(kind="b")

    first = queue.read("/page/jobs", batch_id=batch_id, kind="b")
    second = queue.read("/page/jobs", batch_id=batch_id, kind="b", cursor=first["next_cursor"])
    assert ids(second["jobs"] + first["jobs"]) == ids(queue.jobs(batch_id=batch_id, kind="b"))
    assert (len(first["jobs"]), second["next_cursor"]) == (1, None)


def test_a_job_has_its_json_as_text_and_every_error(queue):
    for number in (12345678901234567890, 2):
        job_id = queue.submit(args={"n": number}, retry_delay=0, coalesce={"mode": "collect"})["job_id"]
    queue.fail(queue.take(worker="w1"), error="first\0")
    queue.fail(queue.take(worker="w2"), error=None)
    queue.finish(queue.take(), result="é" * 200_000)

    data = queue.read(f"/page/jobs/{job_id}")
    assert data["args"] == {"text": '{"n":12345678901234567890}', "cut": False}
    assert data["calls"]["text"] == '[{"n":12345678901234567890},{"n":2}]'
    assert data["result"] == {"text": '"' + "é" * 19_999, "cut": True}
    errors = [(error["attempt"], error["worker"], error["error"]) for error in data["errors"]]
    assert errors == [(2, "w2", None), (1, "w1", "first\0")]
    assert (data["attempt"], data["waiting"]) == (3, [])
    assert queue.read("/page/jobs")["jobs"][0]["args"] is None
    queue.expect(404, "GET", f"/page/jobs/{'0' * 20}{job_id[20:]}")


def test_a_job_waits_for_a_time_a_worker_or_a_paused_queue(queue):
    now, failing = queue.clock.now, queue.add(retry_delay=10)
    call_as_worker(queue)
    assert causes(queue, failing) == [{"cause": "ready", "workers": 1}]
    queue.fail(queue.take())
    [retry] = causes(queue, failing)
    assert retry["cause"] == "retry" and now + 5 <= retry["until"] <= now + 10
    assert causes(queue, queue.add(coalesce={"debounce": 30})) == [{"cause": "debounce", "until": now + 30}]
    delayed = queue.add(delay=60, coalesce={"key": "late", "debounce": 30})
    held_by_delay = {"cause": "delay", "until": now + 60}
    queue.post("/v1/queues/default/pause")
    assert causes(queue, delayed) == [held_by_delay, {"cause": "paused"}]
    assert causes(queue, queue.add()) == [{"cause": "paused"}]


def test_a_job_that_asked_to_run_later_is_not_said_to_have_failed(queue):
    job_id = queue.add()
    queue.finish(queue.take(), ok=False, retry_after=30)
    assert causes(queue, job_id) == [{"cause": "rerun", "until": queue.clock.now + 30}]


def test_a_blocked_job_and_the_busiest_keys_name_the_holders(queue, monkeypatch):
    line = ids(queue.bulk([{"concurrency": {"key": "hot", "limit": 2}}] * 5))
    queue.bulk([{"concurrency": {"key": key}} for key in ("warm", "warm", "free")])
    queue.take()

    [why] = causes(queue, line[-1])
    assert [(job["job_id"], job["status"]) for job in why["holders"]] == [
        (line[0], "running"),
        (line[1], "ready"),
    ]
    assert (why["group"], why["key"], why["limit"], why["ahead"]) == ("task", "hot", 2, 2)
    keys = queue.read("/page/keys")["keys"]
    assert [(key["key"], key["blocked"]) for key in keys] == [("hot", 3), ("warm", 1)]
    assert keys[0]["holders"] == why["holders"]

    monkeypatch.setattr(page_queries, "_MOST_AHEAD", 1)
    assert [(why["ahead"], why["or_more"]) for why in causes(queue, line[-1])] == [(1, True)]


def test_a_rate_limited_job_starts_when_it_was_said_to(queue):
    line = ids(queue.bulk([{"rate_limit": {"limit": 2, "per": 60}}] * 5))
    call_as_worker(queue)
    assert causes(queue, line[1]) == [{"cause": "ready", "workers": 1}]
    start = queue.clock.now
    queue.run_next()
    queue.advance(10)
    queue.run_next()

    promised = [causes(queue, job_id)[0]["until"] for job_id in line[2:]]
    assert promised == [start + 60, start + 70, start + 120]
    for job_id, until in zip(line[2:], promised, strict=True):
        queue.advance(until - queue.clock.now - 1)
        assert queue.claim() == []
        queue.advance(1)
        assert ids(queue.claim(lease=600)) == [job_id]


def test_batches_and_recurring_jobs_are_listed(database_url):
    jobs = {"report": JobDefinition(lambda: None, "0 9 * * *", kind="report")}
    with RunningQueue(database_url, clock=Clock(), jobs=jobs) as queue:
        sent = {"jobs": [{"kind": "report"}] * 2, "metadata": {"n": 12345678901234567890}}
        queue.expect(202, "POST", "/v1/batches", sent)
        queue.run_next()

        [batch] = queue.read("/page/batches")["batches"]
        assert (batch["progress_percentage"], batch["metadata"]) == (50, '{"n":12345678901234567890}')
        assert queue.read("/page/batches", status="failed")["batches"] == []
        nine_o_clock = queue.clock.now + 3600
        [entry] = queue.read("/page/recurring")["recurring"]
        assert (entry["kind"], entry["cron"], entry["timezone"]) == ("report", "0 9 * * *", "UTC")
        assert entry["next_at"] == nine_o_clock

    renamed = {"summary": JobDefinition(lambda: None, "0 9 * * *", kind="summary")}
    with RunningQueue(database_url, clock=Clock(), jobs=renamed) as queue:
        assert [entry["kind"] for entry in queue.read("/page/recurring")["recurring"]] == ["summary"]


def test_the_reference_describes_every_call_and_field(service):
    document = service.read("/openapi.json")
    calls = [call for methods in document["paths"].values() for call in methods.values()]
    parameters = [each for call in calls for each in call.get("parameters", ())]
    schemas = document["components"]["schemas"].values()
    fields = [
        each | {"name": name} for schema in schemas for name, each in schema.get("properties", {}).items()
    ]
    assert [each for each in (*calls, *parameters, *fields) if not each.get("description")] == []


def test_batches_are_paged_within_a_status(queue, monkeypatch):
    monkeypatch.setattr(page_queries, "PAGE_SIZE", 2)
    made = [
        queue.expect(202, "POST", "/v1/batches", {"jobs": [], "open": n != 2})["batch_id"] for n in range(4)
    ]

    first = queue.read("/page/batches", status="open")
    second = queue.read("/page/batches", status="open", cursor=first["next_cursor"])
    assert [batch["batch_id"] for batch in first["batches"] + second["batches"]] == [
        made[3],
        made[1],
        made[0],
    ]
    assert second["next_cursor"] is None
