"""What a worker makes of a function's arguments, result and exceptions."""

from tests.support.waiting import until
from tests.worker.helpers import JOBS, all_succeed, reaches


def test_plain_and_async_functions_get_typed_arguments_and_give_results(queue, work):
    work()
    job_id = queue.add(kind="extend", args={"trip": {"start": "2030-01-01"}})
    assert reaches(queue, job_id, "succeeded")["result"] == {"start": "2030-01-03"}
    for kind in ("year", "wrapped"):
        job_id = queue.add(kind=kind, args={"day": "2030-01-01"})
        assert reaches(queue, job_id, "succeeded")["result"] == [2030, 10**30, job_id]


def test_a_decimal_keeps_its_digits_and_other_numbers_stay_floats(queue, work):
    work()
    body = b'{"kind": "pay", "args": {"totals": [10.50, 12345678901234567.89], "rate": 1.10, "other": 2.50}}'
    done = reaches(queue, queue.expect(202, "POST", "/v1/jobs", body)["job_id"], "succeeded")
    assert done["result"] == "[[Decimal('10.50'), Decimal('12345678901234567.89')], 1.1, 2.5]"


def test_only_its_own_kinds_and_queues_are_claimed(queue, sbridge):
    others = [queue.add(kind="unknown", queue="mine"), queue.add(kind="pid", queue="theirs")]
    sbridge.start("work", "--jobs", JOBS, "--queues", "mine, more", QUEUE_URL=queue.url)
    all_succeed(queue, [queue.add(kind="pid", queue=name) for name in ("mine", "more")])
    assert queue.statuses(others) == ["ready", "ready"]


def test_an_exception_fails_the_attempt_with_its_text_and_type(queue, work):
    cases = [
        ("ValueError", "the disk is full", "the disk is full", "ValueError", 2),
        ("NoSuchCustomer", "it is 7", "it is 7", "PermanentError", 1),
        ("ValueError", None, "ValueError", "ValueError", 2),
        ("ValueError", "odd", "half \\ud800 \0xxx", "ValueError", 2),
        ("SystemExit", 3, "3", "SystemExit", 2),
        ("CancelledError", None, "CancelledError", "CancelledError", 2),
    ]
    worker = work()
    for kind in ("throw", "async_throw"):
        for name, text, error, error_type, attempts in cases:
            job_id = queue.add(kind=kind, args={"name": name, "text": text}, max_attempts=2, retry_delay=0)
            failed = reaches(queue, job_id, "failed")
            assert failed["error"].startswith(error)
            assert (failed["error_type"], failed["attempt"]) == (error_type, attempts)
    assert "in throw" in worker.stderr
    assert "the disk is full" not in worker.stderr


def test_a_job_that_exits_with_0_succeeds_once(queue, work):
    work()
    jobs = [
        queue.add(kind=kind, args={"name": "SystemExit", "text": code})
        for kind in ("throw", "async_throw")
        for code in (0, None)
    ]
    assert {(job["attempt"], job["result"]) for job in all_succeed(queue, jobs)} == {(1, None)}


def test_a_task_that_exits_or_a_pool_that_is_terminated_does_not_end_the_process(queue, work):
    work()
    jobs = all_succeed(queue, [queue.add(kind=kind) for kind in ("exiting_task", "with_pool")])
    assert [job["attempt"] for job in jobs] == [1, 1]


def test_wrong_arguments_that_no_queue_checked_fail_at_once(queue, work):
    work()
    failed = reaches(queue, queue.add(kind="give", args={"number": "seven"}), "failed")
    assert (failed["attempt"], failed["error"][:12]) == (1, "args.number:")


def test_a_result_that_cannot_be_stored_fails_that_job_alone(queue, work):
    queue.bulk([{"kind": "give", "args": {"number": number}} for number in range(7)])
    work(lease=60)
    until(lambda: queue.counts() == {"succeeded": 2, "failed": 5}, queue.counts)
    errors = [job["error"].split(":")[0].removeprefix("the result ") for job in queue.jobs(status="failed")]
    assert errors == ["is not JSON"] * 3 + ["is too large", "was refused"]
    assert {job["attempt"] for job in queue.jobs()} == {1}


def test_it_spreads_jobs_over_its_processes_and_claims_no_more_than_it_can_run(queue, work, trail):
    queue.bulk([{"kind": "plain"}] * 60)
    work(processes=2, concurrency=3)
    until(lambda: len(trail("start")) == 6)
    assert queue.counts() == {"running": 6, "ready": 54}
    trail.open()
    until(lambda: queue.counts() == {"succeeded": 60}, queue.counts)
    assert {job["attempt"] for job in queue.jobs()} == {1}
    assert len({note.pid for note in trail("start")}) == 2


def test_a_job_sees_every_call_that_was_collected(queue, work):
    queue.bulk([{"kind": "collected", "args": {"n": n}, "coalesce": {"mode": "collect"}} for n in range(3)])
    work()
    assert reaches(queue, queue.jobs()[0]["job_id"], "succeeded")["result"] == [[0, 1, 2], None]


def test_jobs_add_to_their_own_batch_and_a_retry_adds_nothing_twice(queue, work):
    body = {"jobs": [{"kind": "trunk", "retry_delay": 0}], "metadata": {"owner": 7}}
    path = f"/v1/batches/{queue.expect(202, 'POST', '/v1/batches', body)['batch_id']}"
    work()
    until(lambda: queue.read(path)["status"] == "succeeded")
    assert queue.read(path)["total_jobs"] == 5
    assert [job["result"] for job in queue.jobs(kind="leaf")] == [{"owner": 7}] * 2
