"""What a worker makes of a function's arguments, result and exceptions."""

from contextlib import closing

import pytest

from tests.support.processes import Launcher
from tests.support.queue import RunningQueue
from tests.support.waiting import until
from tests.worker.helpers import JOBS, all_succeed, reaches, start_worker


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One queue and one worker, for the tests that leave them as they were."""
    home = tmp_path_factory.mktemp("running")
    with RunningQueue(f"sqlite:///{home}/queue.db") as queue, closing(Launcher(home)) as launcher:
        yield queue, start_worker(launcher, queue.url)


def test_plain_and_async_functions_get_typed_arguments_and_give_results(shared):
    queue, _ = shared
    job_id = queue.add(kind="extend", args={"trip": {"start": "2030-01-01"}})
    assert reaches(queue, job_id, "succeeded")["result"] == {"start": "2030-01-03"}
    for kind in ("year", "wrapped"):
        job_id = queue.add(kind=kind, args={"day": "2030-01-01"})
        assert reaches(queue, job_id, "succeeded")["result"] == [2030, 10**30, job_id]


def test_a_decimal_keeps_its_digits_and_other_numbers_stay_floats(shared):
    queue, _ = shared
    body = b'{"kind": "pay", "args": {"totals": [10.50, 12345678901234567.89], "rate": 1.10, "other": 2.50}}'
    done = reaches(queue, queue.expect(202, "POST", "/v1/jobs", body)["job_id"], "succeeded")
    assert done["result"] == "[[Decimal('10.50'), Decimal('12345678901234567.89')], 1.1, 2.5]"


def test_only_its_own_kinds_and_queues_are_claimed(queue, sbridge):
    others = [queue.add(kind="unknown", queue="mine"), queue.add(kind="pid", queue="theirs")]
    sbridge.start("work", "--jobs", JOBS, "--queues", "mine, more", QUEUE_URL=queue.url)
    all_succeed(queue, [queue.add(kind="pid", queue=name) for name in ("mine", "more")])
    assert queue.statuses(others) == ["ready", "ready"]


def test_an_exception_fails_the_attempt_with_its_text_and_type(shared):
    queue, worker = shared
    cases = [
        ("ValueError", "the disk is full", "the disk is full", "ValueError", 2),
        ("NoSuchCustomer", "it is 7", "it is 7", "PermanentError", 1),
        ("ValueError", None, "ValueError", "ValueError", 2),
        ("ValueError", "odd", "half \\ud800 \0xxx", "ValueError", 2),
        ("SystemExit", 3, "3", "SystemExit", 2),
        ("CancelledError", None, "CancelledError", "CancelledError", 2),
    ]
    for kind in ("throw", "async_throw"):
        for name, text, error, error_type, attempts in cases:
            job_id = queue.add(kind=kind, args={"name": name, "text": text}, max_attempts=2, retry_delay=0)
            failed = reaches(queue, job_id, "failed")
            assert failed["error"].startswith(error)
            assert (failed["error_type"], failed["attempt"]) == (error_type, attempts)
    assert "in throw" in worker.stderr
    assert "the disk is full" not in worker.stderr


def test_a_job_that_exits_with_0_succeeds_once(shared):
    queue, _ = shared
    jobs = [
        queue.add(kind=kind, args={"name": "SystemExit", "text": code})
        for kind in ("throw", "async_throw")
        for code in (0, None)
    ]
    assert {(job["attempt"], job["result"]) for job in all_succeed(queue, jobs)} == {(1, None)}


def test_a_task_that_exits_or_a_pool_that_is_terminated_does_not_end_the_process(shared):
    queue, _ = shared
    jobs = all_succeed(queue, [queue.add(kind=kind) for kind in ("exiting_task", "with_pool")])
    assert [job["attempt"] for job in jobs] == [1, 1]


def test_wrong_arguments_that_no_queue_checked_fail_at_once(shared):
    queue, _ = shared
    failed = reaches(queue, queue.add(kind="give", args={"number": "seven"}), "failed")
    assert (failed["attempt"], failed["error"][:12]) == (1, "args.number:")


def test_a_result_that_cannot_be_stored_fails_that_job_alone(shared):
    queue, _ = shared
    added = queue.bulk([{"kind": "give", "args": {"number": number}} for number in range(7)])
    first, *others, last = (each["job_id"] for each in added)
    good, bad = all_succeed(queue, [first, last]), [reaches(queue, each, "failed") for each in others]
    errors = [job["error"].split(":")[0].removeprefix("the result ") for job in bad]
    assert errors == ["is not JSON"] * 3 + ["is too large", "was refused"]
    assert {job["attempt"] for job in good + bad} == {1}


def test_it_spreads_jobs_over_its_processes_and_claims_no_more_than_it_can_run(queue, work, trail):
    queue.bulk([{"kind": "plain"}] * 60)
    work(processes=2, concurrency=3)
    until(lambda: len(trail("start")) == 6)
    assert queue.counts() == {"running": 6, "ready": 54}
    trail.open()
    until(lambda: queue.counts() == {"succeeded": 60}, queue.counts)
    assert {job["attempt"] for job in queue.jobs()} == {1}
    assert len({note.pid for note in trail("start")}) == 2


def test_a_job_sees_every_call_that_was_collected(shared):
    queue, _ = shared
    queue.bulk([{"kind": "collected", "args": {"n": n}, "coalesce": {"mode": "collect"}} for n in range(3)])
    [job] = queue.jobs(kind="collected")
    assert reaches(queue, job["job_id"], "succeeded")["result"] == [[0, 1, 2], None]


def test_jobs_add_to_their_own_batch_and_a_retry_adds_nothing_twice(shared):
    queue, _ = shared
    body = {"jobs": [{"kind": "trunk", "retry_delay": 0}], "metadata": {"owner": 7}}
    path = f"/v1/batches/{queue.expect(202, 'POST', '/v1/batches', body)['batch_id']}"
    until(lambda: queue.read(path)["status"] == "succeeded")
    assert queue.read(path)["total_jobs"] == 5
    assert [job["result"] for job in queue.jobs(kind="leaf")] == [{"owner": 7}] * 2
