import pytest

from tests.support.queue import ticket


def interrupt(queue, how):
    job = queue.take(lease=5)
    if how == "crash":
        queue.work(crashed=[ticket(job)])
    elif how == "timeout":
        queue.fail(job, suspect=True)
    else:
        queue.advance(5)
    if how == "freeze":
        assert queue.work(renew=[ticket(job)] * 2)["lost"] == [job["job_id"]]


@pytest.mark.parametrize(
    "history",
    [
        "crash crash crash",
        "kill crash crash crash",
        "kill kill crash crash",
        "kill kill kill",
        "crash freeze kill kill kill",
        "timeout kill freeze crash kill kill",
        "freeze " * 10,
    ],
)
def test_only_the_last_of_these_fails_the_job_and_a_retry_by_hand_forgets_them(queue, history):
    job_id = queue.add(retry_delay=0)
    for _ in range(2):
        for how in history.split():
            assert queue.status(job_id) == "ready"
            interrupt(queue, how)
        assert queue.status(job_id) == "failed"
        queue.post(f"/v1/jobs/{job_id}/retry")


def test_a_lapse_is_excused_while_another_worker_runs_the_job(queue):
    job_id = queue.add()
    frozen = queue.take(lease=5)
    queue.advance(5)
    queue.take(lease=5)
    assert queue.finish(frozen) == [job_id]
    queue.advance(5)
    interrupt(queue, "kill")
    assert queue.status(job_id) == "ready"


@pytest.mark.parametrize(
    ("history", "suspect", "crashed"),
    [
        ("kill", False, False),
        ("freeze kill", False, False),
        ("crash", True, True),
        ("crash kill", True, True),
        ("timeout", True, True),
        ("kill kill", True, False),
        ("kill kill crash", True, False),
    ],
)
def test_a_job_says_how_it_must_run(queue, history, suspect, crashed):
    queue.add(retry_delay=0)
    for how in history.split():
        interrupt(queue, how)
    job = queue.take()
    assert (job["suspect"], job["crashed"]) == (suspect, crashed)
