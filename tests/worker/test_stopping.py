"""Timeouts, cancels, lost leases and stopping."""

import signal

import pytest

from tests.support.waiting import until
from tests.worker.helpers import ONE, all_succeed, reaches


def test_a_timeout_stands_though_the_job_swallows_it(queue, work):
    work()
    failed = reaches(queue, queue.add(kind="swallowing", timeout=0.02, max_attempts=1), "failed")
    assert (failed["error"], failed["suspect"]) == (
        "timed out: still running after its timeout of 0.02 s",
        False,
    )


def test_a_cancelled_job_is_stopped_before_its_slot_is_freed(queue, work, trail):
    first, second = (queue.add(kind="awaited", concurrency=ONE) for _ in range(2))
    work()
    trail.started(first)
    queue.post(f"/v1/jobs/{first}/cancel")
    trail.started(second)
    assert queue.status(first) == "cancelled"
    assert trail("end", first)[0].at < trail("start", second)[0].at


def test_an_async_job_under_a_plain_decorator_can_be_cancelled(queue, work, trail):
    neighbour, job_id = queue.add(kind="plain"), queue.add(kind="wrapped_awaited")
    work()
    trail.started(neighbour, job_id)
    queue.post(f"/v1/jobs/{job_id}/cancel")
    reaches(queue, job_id, "cancelled")
    assert [note.job_id for note in trail("end")] == [job_id]


def test_an_attempt_that_lost_its_lease_stops_and_the_next_one_does_not(queue, work, trail):
    job_id = queue.add(kind="awaited")
    work()
    trail.started(job_id)
    queue.work(release=[{"job_id": job_id, "attempt": 1}])  # to the worker, the same as a lapse
    until(lambda: trail("end") and trail.attempts(job_id) == [2])
    trail.open()
    assert reaches(queue, job_id, "succeeded")["attempt"] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_jobs_finish_and_claims_no_more(queue, work, trail, number):
    first, second = queue.add(kind="plain"), queue.add(kind="plain")
    worker = work(concurrency=1)
    trail.started(first)
    worker.send(number)
    until(lambda: "worker_stopping" in worker.stderr)
    trail.open()
    assert (worker.code, queue.status(first), queue.job(second)["attempt"]) == (0, "succeeded", 0)


def test_stopping_releases_what_outlasts_the_grace(queue, work, trail):
    jobs = [queue.add(kind=kind, max_attempts=1) for kind in ("plain", "awaited")]
    worker = work(grace=0.2, clean_up=2)
    trail.started(*jobs)
    assert worker.terminate() == 0
    assert [note.job_id for note in trail("end")] == jobs[1:]
    assert [(job["status"], job["suspect"]) for job in map(queue.job, jobs)] == [("ready", False)] * 2
    trail.open()
    work()
    all_succeed(queue, jobs)


@pytest.mark.parametrize("asks", [False, True])
@pytest.mark.parametrize("beside", [[], ["plain"]])
def test_a_plain_job_hears_of_its_cancel_and_its_process_lives_on(queue, work, trail, asks, beside):
    neighbours, job_id = (
        [queue.add(kind=kind) for kind in beside],
        queue.add(kind="copying", args={"asks": asks}),
    )
    worker = work()
    trail.started(job_id, *neighbours)
    queue.post(f"/v1/jobs/{job_id}/cancel")
    assert reaches(queue, job_id, "cancelled")["error"] is None
    assert reaches(queue, queue.add(kind="pid"), "succeeded")["result"] == trail("start")[0].pid
    assert queue.statuses(neighbours) == ["running"] * len(beside) and "job_failed" not in worker.stderr


def test_a_job_that_returns_because_its_worker_stops_is_run_again(queue, work, trail):
    job_id, worker = queue.add(kind="copying", args={"asks": True}, max_attempts=1), work(grace=0)
    trail.started(job_id)
    assert (worker.terminate(), queue.status(job_id)) == (0, "ready")


def test_a_worker_that_exits_signs_off(queue, work):
    leaving, staying = work(), work()
    until(lambda: "worker_ready" in leaving.stderr and "worker_ready" in staying.stderr)
    queue.run(queue.service.timer.note_workers())
    until(lambda: len(queue.read("/v1/workers")["workers"]) == 2)  # the timer may be writing one
    assert leaving.terminate() == 0
    assert len(queue.read("/v1/workers")["workers"]) == 1


def test_a_second_interrupt_hands_running_jobs_back_at_once(queue, work, trail):
    worker = work(grace=3600)
    trail.started(job_id := queue.add(kind="plain"))
    worker.send(signal.SIGINT)
    until(lambda: "worker_stopping" in worker.stderr)
    worker.send(signal.SIGINT)
    assert (worker.code, queue.status(job_id)) == (0, "ready")


def test_a_job_that_a_poll_brings_after_the_stop_is_released_unstarted(queue, work, trail):
    worker = work(longest_poll=1)
    reaches(queue, queue.add(kind="pid"), "succeeded")
    worker.send(signal.SIGTERM)
    until(lambda: "worker_stopping" in worker.stderr)
    job_id = queue.add(kind="plain")
    assert (worker.code, queue.status(job_id), trail("start")) == (0, "ready", [])


def test_a_file_that_a_module_keeps_open_is_flushed_at_the_stop(queue, sbridge):
    (sbridge.folder / "notes.py").write_text("FILE = open('notes', 'a')\ndef note(): FILE.write('done')\n")
    (sbridge.folder / "noting.py").write_text(
        "import notes\nfrom bridge import job\n@job\ndef write(): notes.note()\n"
    )
    worker = sbridge.start("work", "--jobs", "noting.py", QUEUE_URL=queue.url)
    reaches(queue, queue.add(kind="write"), "succeeded")
    assert worker.terminate() == 0
    assert (sbridge.folder / "notes").read_text() == "done"
