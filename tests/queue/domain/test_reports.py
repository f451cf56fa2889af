import pytest

from bridge.jobs.wire import MAX_NOTE, MAX_TRACEBACK, AttemptsReply
from tests.support.queue import ids, ticket


def later(queue, job, seconds=30, **fields):
    return queue.finish(job, ok=False, retry_after=seconds, **fields)


def test_retry_after_is_no_failure_and_frees_the_slot_meanwhile(queue):
    job_id, other = (queue.add(max_attempts=1, concurrency={"limit": 1}) for _ in range(2))
    job = queue.take()
    assert later(queue, job, error="busy\0") == later(queue, job) == []
    waiting = queue.job(job_id)
    assert (waiting["status"], waiting["error"]) == ("scheduled", None)
    assert waiting["reason"] == "retry_after: the job asked to run again later (busy?)"
    assert queue.read(f"/v1/jobs/{job_id}/attempts") == {"attempts": []}
    queue.advance(29)
    holder = queue.take()
    assert queue.statuses([job_id, other]) == ["scheduled", "running"]
    queue.advance(1)
    assert (queue.status(job_id), queue.job(job_id)["reason"]) == ("blocked", None)
    queue.finish(holder)
    later(queue, queue.take(), 0)
    assert queue.run_next()["attempt"] == 3
    assert (queue.status(job_id), queue.job(job_id)["reason"]) == ("succeeded", None)


@pytest.mark.parametrize("other", [{"ok": True}, {"retry": False}, {"unfit": True}, {"suspect": True}])
def test_retry_after_with_its_opposite_is_refused(any_queue, other):
    entry = {"job_id": "a", "attempt": 1, "ok": False, "retry_after": 0} | other
    detail = any_queue.expect(422, "POST", "/v1/work", {"worker": "test", "finished": [entry]})["detail"]
    assert detail.startswith("finished.0.retry_after") and f'"{next(iter(other))}"' in detail


def test_each_failed_attempt_keeps_its_traceback_and_the_job_shows_that_of_its_error(queue):
    job_id = queue.add(retry_delay=0)
    queue.fail(queue.take(), error_type="KeyError", traceback=f"cause\0\ud800{'x' * MAX_TRACEBACK}last")
    cut = queue.jobs()[0]["traceback"]
    assert cut.startswith("cause\0\\ud800") and cut.endswith("last") and "cut" in cut
    assert MAX_TRACEBACK - 2 < len(cut) <= MAX_TRACEBACK
    queue.work(crashed=[ticket(queue.take(), error="signal 11")])
    assert queue.job(job_id)["traceback"] is None
    queue.fail(queue.take(worker="other"), error=None, traceback="third")
    assert queue.job(job_id)["traceback"] == "third"
    queue.run_next()
    assert queue.job(job_id)["traceback"] is None
    attempts = AttemptsReply(**queue.read(f"/v1/jobs/{job_id}/attempts")).attempts
    assert [(a.attempt, a.worker, a.error, a.error_type, a.traceback) for a in attempts] == [
        (1, "test", "it broke", "KeyError", cut),
        (2, "test", "signal 11", None, None),
        (3, "other", None, None, "third"),
    ]
    queue.expect(404, "GET", f"/v1/jobs/{'0' * 20}{job_id[20:]}/attempts")


def test_only_the_latest_failed_attempts_are_kept(queue, monkeypatch):
    monkeypatch.setattr("bridge.queue.domain.attempts.MAX_FAILED_ATTEMPTS", 2)
    queue.add(retry_delay=0)
    for _ in range(4):
        queue.fail(queue.take())
    assert queue.sql("SELECT attempt FROM queue_errors ORDER BY attempt") == [(3,), (4,)]


def test_tracebacks_count_toward_the_size_of_a_page(queue, monkeypatch):
    monkeypatch.setattr("bridge.queue.storage.reading.MAX_REQUEST_BYTES", 5000)
    jobs = ids(queue.bulk([{}] * 6))
    queue.fail(*queue.claim(), traceback="é" * 1000)
    assert len(queue.read("/v1/jobs")["jobs"]) == 3
    assert ids(queue.jobs()) == jobs


def test_progress_belongs_to_one_attempt(queue):
    job_id = queue.add(retry_delay=0)
    first = queue.take()
    queue.work(progress=[ticket(first, fraction=0.1), ticket(first, fraction=0.4, note="\0" * 999)])
    assert queue.job(job_id)["progress"] == {"fraction": 0.4, "note": "\0" * MAX_NOTE}
    queue.fail(first)
    second = queue.take()
    assert queue.work(progress=[ticket(first, fraction=0.5)])["lost"] == [job_id]
    assert second["progress"] is queue.job(job_id)["progress"] is None
    assert queue.work(finished=[ticket(second, ok=True)], progress=[ticket(second, fraction=1)])["lost"] == []
    assert queue.jobs(status="succeeded")[0]["progress"] == {"fraction": 1, "note": None}
    queue.expect(200, "DELETE", f"/v1/jobs/{job_id}")
    assert queue.sql("SELECT seq FROM queue_progress") == []


def test_the_words_of_one_failure_never_cost_a_call_its_other_reports(queue):
    queue.bulk([{"kind": "task"}] * 3)
    healthy, empty, odd = jobs = queue.claim()
    finished = [
        ticket(healthy, ok=True, error="", error_type=""),
        ticket(empty, ok=False, retry=False, error_type=""),
        ticket(odd, ok=False, retry=False, error="half \ud800", error_type="\0" + "E" * 300),
    ]
    queue.expect(200, "POST", "/v1/work", {"worker": "go", "finished": finished})
    assert [(job["status"], job["error"], job["error_type"]) for job in map(queue.job, ids(jobs))] == [
        ("succeeded", None, None),
        ("failed", None, None),
        ("failed", "half \\ud800", "?" + "E" * 255),
    ]
