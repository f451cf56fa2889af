"""Whatever one job does, no other is failed or charged, and none is restarted more than once."""

import time
from datetime import UTC, datetime

import pytest

from tests.support.queue import ticket
from tests.support.waiting import until
from tests.worker.helpers import ONE, alive, all_succeed, logged, reaches, stopped_clock


@pytest.fixture
def neighbours(queue):
    """Healthy jobs, which any charge would fail. They run until the gate opens."""
    return [queue.add(kind=kind, max_attempts=1) for kind in ("plain", "awaited", "plain", "awaited")]


def wait_for_renewals(queue):
    """Until every running job's lease has been renewed."""
    [(latest,)] = queue.sql("SELECT max(due_at) FROM queue_running")
    until(lambda: queue.sql("SELECT min(due_at) FROM queue_running")[0][0] > latest, "the renewals")


def wait_until_blocked_by(job_id, worker):
    until(lambda: job_id in [line["job_id"] for line in logged(worker, "event_loop_blocked")])


@pytest.mark.parametrize(
    ("how", "error"), [("segfault", "signal 11"), ("kill", "signal 9"), ("exit", "code 0")]
)
def test_a_job_that_ends_its_process_fails_alone_and_no_lease_is_waited_for(
    queue, work, trail, neighbours, how, error
):
    culprit = queue.add(kind="crash", args={"how": how})
    work()
    trail.started(culprit, *neighbours)
    trail.open("go")
    until(lambda: trail.attempts(*neighbours) == [2] * 4, "the suspects to run side by side")
    assert error in reaches(queue, culprit, "failed")["error"]
    suspects = {note.pid for note in trail("start", *neighbours) if note.attempt == 2}
    assert len(suspects) == 4 and reaches(queue, queue.add(kind="pid"), "succeeded")["result"] not in suspects
    trail.open()
    all_succeed(queue, neighbours)
    assert trail.attempts(culprit, *neighbours) == [3, 2, 2, 2, 2]


@stopped_clock
def test_a_job_that_kills_the_whole_worker_fails_alone(queue, work, trail):
    culprit = queue.add(kind="crash", args={"how": "container"})
    neighbours = [queue.add(kind="plain", max_attempts=1) for _ in range(3)]
    workers = [work(lease=60)]
    trail.started(culprit, *neighbours)
    trail.open("go")
    until(lambda: not any(alive(note.pid) for note in trail("start")[:4]))
    until(lambda: not workers[-1].running)
    queue.advance(61)
    workers.append(work(lease=60))  # a first lapse changes nothing, so they all die together once more
    until(lambda: not workers[-1].running)
    until(lambda: not any(alive(note.pid) for note in trail("start")))
    trail.open()

    def ended():
        if not workers[-1].running:
            queue.advance(61)
            workers.append(work(lease=60))
        return queue.counts() == {"failed": 1, "succeeded": 3}

    until(ended, queue.counts)
    assert queue.status(culprit) == "failed"
    assert [queue.job(each)["attempt"] for each in (culprit, *neighbours)] == [3, 3, 3, 3]


@pytest.mark.parametrize("kind", ["plain", "regex", "awaited"])
def test_a_timeout_stops_the_job_and_restarts_no_other(queue, work, trail, neighbours, kind):
    args = {} if kind == "regex" else {"gate": "never"}
    culprit = queue.add(kind=kind, args=args, timeout=0.3, max_attempts=2, retry_delay=0)
    work(**{"clean_up": 0.2} if kind == "regex" else {})  # which cannot say where it is
    failed = reaches(queue, culprit, "failed")
    assert "timed out" in failed["error"] and failed["attempt"] == 2
    assert len(trail("end", culprit)) == 2 or not any(alive(note.pid) for note in trail("start", culprit))
    trail.open()
    all_succeed(queue, neighbours)
    assert trail.attempts(*neighbours) == [1, 1, 1, 1]


def test_a_timeout_stops_the_subprocesses_of_a_plain_job(sbridge, queue, work):
    work()
    queue.add(kind="with_subprocess", timeout=0.5, max_attempts=20, retry_delay=0)  # until one gets that far
    sleeper = sbridge.folder / "sleeper"
    pid = until(lambda: sleeper.exists() and sleeper.read_text())
    until(lambda: not alive(pid))


@pytest.mark.parametrize("kind", ["plain", "in_thread"])
def test_a_cancelled_thread_holds_its_slot_until_its_process_has_retired(queue, work, trail, kind):
    neighbour = queue.add(kind="plain", concurrency={"limit": 1})
    cancelled, next_one = (queue.add(kind=kind, args={"gate": "never"}, concurrency=ONE) for _ in range(2))
    work(clean_up=0.2)
    trail.started(neighbour, cancelled)
    [(_, _, retiring, _)] = trail("start", cancelled)
    queue.post(f"/v1/jobs/{cancelled}/cancel")
    until(lambda: "cannot be interrupted" in queue.job(cancelled)["reason"])
    assert reaches(queue, queue.add(kind="pid", concurrency={}), "succeeded")["result"] != retiring
    wait_for_renewals(queue)
    assert queue.statuses([cancelled, next_one]) == ["running", "blocked"]
    trail.open()
    assert reaches(queue, cancelled, "cancelled")["reason"] == "cancelled"
    assert not alive(retiring)
    assert reaches(queue, neighbour, "succeeded")["attempt"] == 1


def test_a_blocked_loop_charges_no_other_job_and_the_log_names_the_blocker(queue, work, trail):
    others = [queue.add(kind="awaited", args={"gate": "soon"}, timeout=2, max_attempts=1) for _ in range(3)]
    blocker = queue.add(kind="blocking")
    worker = work(stall_notice=0.2)
    trail.started(blocker, *others)
    trail.open("soon")
    wait_until_blocked_by(blocker, worker)
    reaches(queue, queue.add(kind="year", args={"day": "2030-01-01"}), "succeeded")
    until(lambda: time.time() > trail("start", blocker)[0].at + 2.5, "the others' timeouts to pass")
    wait_for_renewals(queue)
    trail.open()
    assert {job["attempt"] for job in all_succeed(queue, [blocker, *others])} == {1}


@pytest.mark.parametrize(("kind", "args"), [("blocking", {"gate": "never"}), ("async_regex", {})])
def test_an_async_job_that_ignores_its_timeout_restarts_the_others_once(queue, work, trail, kind, args):
    others = [queue.add(kind="awaited", timeout=600, max_attempts=1) for _ in range(2)]
    work(clean_up=0.2)
    trail.started(*others)
    culprit = queue.add(kind=kind, args=args, timeout=0.2, max_attempts=2, retry_delay=0)
    until(lambda: trail.attempts(others[0]) == [2])
    trail.open()
    bystander = queue.add(kind="awaited", args={"gate": "later"})
    assert "timed out" in reaches(queue, culprit, "failed")["error"]
    trail.open("later")
    all_succeed(queue, [*others, bystander])
    assert trail.attempts(*others, bystander) == [2, 2, 1]


@stopped_clock
def test_a_job_that_holds_the_interpreter_for_good_ends_up_alone(queue, work, trail):
    neighbour, hog = queue.add(kind="plain", max_attempts=1), queue.add(kind="regex", args={"gate": "go"})
    worker = work(lease=3, stall_limit=3, stall_notice=0.5, clean_up=1)
    trail.started(neighbour, hog)
    trail.open("go")
    until(lambda: trail.attempts(neighbour) == [2])
    trail.open()
    reaches(queue, neighbour, "succeeded")
    until(lambda: trail.attempts(hog) == [2])
    assert hog in logged(worker, "process_stalled")[0]["jobs"]
    queue.post(f"/v1/jobs/{hog}/cancel")
    reaches(queue, hog, "cancelled")
    assert trail.attempts(hog, neighbour) == [2, 2]


def test_jobs_that_need_a_process_each_reuse_it_and_the_surplus_exits(queue, work, trail):
    jobs = [queue.add(kind="plain", timeout=60) for _ in range(3)]
    work(surplus_idle=1)
    trail.started(*jobs)
    pids = {note.pid for note in trail("start")}
    assert len(pids) == 3
    trail.open()
    all_succeed(queue, jobs)
    assert reaches(queue, queue.add(kind="pid", timeout=60), "succeeded")["result"] in pids
    until(lambda: sum(map(alive, pids)) == 1)


def test_a_job_that_uses_many_threads_leaves_some_for_others(queue, work, trail):
    trail.open("open")
    work()
    trail.started(queue.add(kind="many_threads"))
    reaches(queue, queue.add(kind="in_thread", args={"gate": "open"}), "succeeded")


def test_a_cancel_that_reaches_others_through_a_shared_task_costs_them_nothing(queue, work, trail):
    cancelled, *others = (queue.add(kind="sharing", max_attempts=1) for _ in range(3))
    work()
    trail.started(cancelled, *others)
    queue.post(f"/v1/jobs/{cancelled}/cancel")
    all_succeed(queue, others)


def test_time_lost_to_many_short_blocks_does_not_count_toward_a_timeout(queue, work, trail):
    work(stall_notice=0.25)
    trail.started(queue.add(kind="choppy"))
    job_id = queue.add(kind="many_turns", args={"turns": 50}, timeout=1, max_attempts=1)
    assert reaches(queue, job_id, "succeeded")["attempt"] == 1


def test_a_jobs_own_timeout_that_ran_out_behind_a_blocker_is_not_counted(queue, work, trail):
    victim, blocker = queue.add(kind="with_own_timeout", max_attempts=1), queue.add(kind="blocking")
    worker = work(stall_notice=0.2)
    trail.started(victim, blocker)
    trail.open("soon")
    wait_until_blocked_by(blocker, worker)
    trail.open()
    assert reaches(queue, victim, "succeeded")["attempt"] == 2


def test_a_long_suspect_from_a_crash_lets_the_next_one_start(queue, work, trail):
    long, short = queue.add(kind="plain", args={"gate": "never"}), queue.add(kind="pid")
    queue.work(crashed=[ticket(job, error="in any words") for job in queue.claim()])
    work()
    reaches(queue, short, "succeeded")
    assert queue.status(long) == "running"


def test_jobs_that_were_held_up_do_not_start_faster_than_their_rate_limit(queue, work, trail):
    trail.open("open")
    work()  # which notices no stall, so it sends them to the blocked loop
    trail.started(queue.add(kind="blocking"))
    jobs = [queue.add(kind="awaited", args={"gate": "open"}, rate_limit={"limit": 1}) for _ in range(2)]
    reaches(queue, jobs[-1], "running")
    unblocked = datetime.now(UTC)
    trail.open()
    late, other = all_succeed(queue, jobs)
    assert datetime.fromisoformat(late["started_at"]) > unblocked, "it was handed back and claimed again"
    assert (late["attempt"], other["attempt"], trail.attempts(*jobs)) == (1, 1, [1, 1])


@stopped_clock
def test_the_jobs_of_a_killed_worker_run_together_again(queue, work, trail):
    jobs = [queue.add(kind=kind) for kind in ("plain", "awaited") * 5]
    first = work(lease=60)
    trail.started(*jobs)
    first.kill()
    queue.advance(61)
    work(lease=60)
    until(lambda: trail.attempts(*jobs) == [2] * 10)
    assert len({note.pid for note in trail("start") if note.attempt == 2}) == 1
