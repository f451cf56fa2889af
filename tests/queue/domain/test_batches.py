import pytest
from sqlalchemy.exc import IntegrityError

from bridge.queue.domain import submit
from tests.support.queue import ids

DAY = 86_400
JOB = {"kind": "task"}
SUCCESS, FAILURE = ["on_finish", "on_success"], ["on_failure", "on_finish"]


def new_batch(queue, jobs=(), code=202, **fields):
    events = {event: {"kind": event, "queue": "callbacks"} for event in {*SUCCESS, *FAILURE}}
    answer = queue.expect(code, "POST", "/v1/batches", {"jobs": list(jobs), **events, **fields})
    return answer["batch_id" if code == 202 else "detail"]


def tally(queue, batch_id):
    batch = queue.read(f"/v1/batches/{batch_id}")
    counts = batch["pending_jobs"], batch["completed_jobs"], batch["failed_jobs"]
    assert batch["total_jobs"] == sum(counts)
    return batch["status"], *counts


def callbacks(queue, batch_id):
    jobs = queue.jobs(queue="callbacks")
    return sorted(job["kind"] for job in jobs if job["callback_of"]["batch_id"] == batch_id)


def test_a_batch_finishes_if_its_jobs_end_before_it_is_closed_or_it_has_none(queue):
    early = new_batch(queue, [JOB], open=True)
    queue.run_next()
    assert (tally(queue, early), callbacks(queue, early)) == (("open", 0, 1, 0), [])
    for _ in range(2):
        assert queue.post(f"/v1/batches/{early}/close")["status"] == "succeeded"
    empty = new_batch(queue)
    assert queue.read(f"/v1/batches/{empty}")["progress_percentage"] == 100
    assert callbacks(queue, early) == callbacks(queue, empty) == SUCCESS


def test_clearing_a_queue_strands_no_batch_and_spares_its_callbacks(queue):
    limited = JOB | {"concurrency": {}}
    batch_id = new_batch(queue, [limited] * 1100 + [JOB | {"delay": 60}], on_finish=JOB)
    assert queue.post("/v1/queues/default/clear")["cancelled"] == 1101
    assert tally(queue, batch_id) == ("failed", 0, 0, 1101)
    assert queue.counts() == {"cancelled": 1101, "ready": 2}


def test_cancelling_a_batch_waits_for_its_running_jobs(queue):
    batch_id = new_batch(queue, [JOB] * 1100, open=True)
    queue.run_next()
    running = queue.take()
    queue.post(f"/v1/batches/{batch_id}/cancel")
    assert tally(queue, batch_id) == ("running", 1, 1, 1098)
    queue.submit(code=409, batch_id=batch_id)
    queue.fail(running)
    assert (tally(queue, batch_id), callbacks(queue, batch_id)) == (("failed", 0, 1, 1099), FAILURE)
    queue.expect(409, "POST", f"/v1/batches/{batch_id}/cancel")


def test_a_fault_before_the_callbacks_are_queued_undoes_the_finish(queue, monkeypatch):
    batch_id = new_batch(queue, [JOB])
    job = queue.take()
    with monkeypatch.context() as patch:
        patch.setattr(submit, "create", lambda *_, **__: 1 / 0)
        finished = {"job_id": job["job_id"], "attempt": 1, "ok": True}
        queue.expect(500, "POST", "/v1/work", {"worker": "test", "finished": [finished]})
    assert tally(queue, batch_id) == ("running", 1, 0, 0)
    queue.finish(job)
    queue.finish(job)
    assert callbacks(queue, batch_id) == SUCCESS


def test_counters_count_jobs_and_not_attempts(queue):
    batch_id = new_batch(queue, [JOB | {"max_attempts": 2, "retry_delay": 0}] * 3)
    third = queue.take()
    for expected in [("running", 3, 0, 0), ("running", 1, 0, 2)]:
        failed = queue.claim(2)
        queue.fail(*failed, *failed)
        assert tally(queue, batch_id) == expected
    assert queue.read(f"/v1/batches/{batch_id}")["progress_percentage"] == 66.66
    queue.post(f"/v1/jobs/{failed[0]['job_id']}/retry")
    assert tally(queue, batch_id) == ("running", 2, 0, 1)
    queue.finish(third, *queue.claim())
    queue.post(f"/v1/jobs/{failed[1]['job_id']}/retry")
    queue.run_next(queues=["default"])
    assert (tally(queue, batch_id), callbacks(queue, batch_id)) == (("failed", 0, 2, 1), FAILURE)
    queue.submit(code=409, batch_id=batch_id)


def test_shed_and_coalesced_jobs_count_the_same_however_they_were_sent(queue):
    def five(key, **fields):
        shedding = {"concurrency": {"key": key, "on_conflict": "discard"}}
        return [JOB | fields | policy for policy in [shedding] * 3 + [{"coalesce": {}}] * 2]

    batches = [new_batch(queue, jobs, open=True) for jobs in (five("a"), [], [])]
    for job in five("b", batch_id=batches[1]):
        queue.submit(**job)
    queue.bulk(five("c", batch_id=batches[2]))
    assert [tally(queue, batch_id) for batch_id in batches] == [("open", 2, 2, 0)] * 3


def test_creation_is_all_or_nothing_and_idempotent(queue):
    queue.add(idempotency_key="taken", delay=60)
    assert "jobs.1.idempotency_key" in new_batch(queue, [JOB, JOB | {"idempotency_key": "taken"}], code=422)
    assert "on_finish.batch_id" in new_batch(queue, code=422, on_finish=JOB | {"batch_id": "x"})
    assert (queue.counts(), queue.read("/v1/batches")["batches"]) == ({"scheduled": 1}, [])
    assert new_batch(queue, [JOB], idempotency_key="k") == new_batch(queue, [JOB], idempotency_key="k")
    new_batch(queue, [JOB, JOB], code=422, idempotency_key="k")
    assert queue.counts() == {"scheduled": 1, "ready": 1}


def test_callbacks_get_the_metadata_and_are_never_coalesced_or_shed(queue):
    callback = JOB | {"coalesce": {}, "concurrency": {"on_conflict": "discard"}}
    holder = queue.add(**callback)
    batch_id = new_batch(queue, on_success=None, on_finish=callback, metadata={"import": 7})
    _, called = queue.jobs()
    assert (called["status"], called["batch_id"]) == ("blocked", None)
    assert called["callback_of"] == queue.read(f"/v1/batches/{batch_id}")
    assert called["callback_of"]["metadata"] == {"import": 7}
    assert queue.submit(**callback)["job_id"] == holder


def test_a_callback_is_found_by_its_correlation_id(any_queue):
    batch_id = new_batch(any_queue, on_finish=JOB | {"args": {"n": 1}, "correlation_id": "order-1"})
    [called] = any_queue.jobs(correlation_id="order-1")
    assert (called["callback_of"]["batch_id"], called["args"]) == (batch_id, {"n": 1})


def test_a_batch_left_open_and_idle_for_a_day_fails(queue):
    idle, busy = new_batch(queue, open=True), new_batch(queue, [JOB], open=True)
    queue.advance(DAY - 1)
    queue.sweep()
    assert tally(queue, idle)[0] == "open"
    queue.advance(1)
    queue.sweep()
    assert (tally(queue, idle)[0], tally(queue, busy)[0]) == ("failed", "open")
    assert callbacks(queue, idle) == FAILURE


def test_retention_spares_the_jobs_of_an_unfinished_batch(queue):
    batch_id = new_batch(queue, [JOB, JOB])
    done = queue.run_next()
    queue.advance(8 * DAY)
    queue.sweep()
    assert done["job_id"] in ids(queue.jobs(batch_id=batch_id))
    queue.run_next()
    queue.finish(*queue.claim(queues=["callbacks"]))
    queue.advance(8 * DAY)
    queue.sweep()
    assert queue.jobs(batch_id=batch_id) == queue.sql("SELECT id FROM queue_batch_details") == []
    queue.expect(404, "GET", f"/v1/batches/{batch_id}")


def test_batches_are_listed_newest_first(queue):
    made = [new_batch(queue, open=number != 1) for number in range(4)]
    first = queue.read("/v1/batches", status="open", limit=2)
    rest = queue.read("/v1/batches", status="open", limit=2, cursor=first["next_cursor"])
    assert [batch["batch_id"] for batch in first["batches"] + rest["batches"]] == [made[n] for n in (3, 2, 0)]
    assert rest["next_cursor"] is None


def test_the_schema_itself_refuses_a_stranded_batch(queue):
    new_batch(queue, [JOB])
    with pytest.raises(IntegrityError):
        queue.sql("UPDATE queue_batches SET pending = 0")
