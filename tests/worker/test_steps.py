"""Steps and waits through a real worker."""

from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import until
from tests.worker.helpers import all_succeed, logged, reaches, stopped_clock


def test_steps_outlast_a_crash_and_waits_need_no_slot(queue, work, trail):
    waiting = [queue.add(kind="paying") for _ in range(3)]
    crashing = queue.add(kind="stepping", args={"steps": 3, "dies": True})
    work(concurrency=1)
    until(lambda: sum(bool((job["waits_for"] or {}).get("signals")) for job in queue.jobs()) == 3)
    queue.signal("paid", 7)
    assert [job["result"] for job in all_succeed(queue, [*waiting, crashing])] == [[True, 7]] * 3 + [3]
    assert len(trail("step")) == 4


def test_a_job_with_too_many_steps_fails_beside_one_with_the_most(queue, work):
    most, more = (queue.add(kind="stepping", args={"steps": n}) for n in (999, 1000))
    work()
    assert reaches(queue, more, "failed")["error"].startswith("step 'count': a job may have 1,000 steps")
    assert reaches(queue, most, "succeeded")["result"] == sum(range(999))


@stopped_clock
def test_an_attempt_that_has_lost_its_job_stops_at_its_next_step(queue, work, trail):
    job_id = queue.add(kind="stepping", args={"gate": "gate"})
    work(concurrency=1, longest_renewal=100)
    trail.started(job_id)
    queue.advance(601)
    trail.open()
    reaches(queue, job_id, "succeeded")
    assert [each.attempt for each in trail("end")] == [2] and len(trail("step")) == 1


def test_a_step_waits_out_an_outage(work, trail, tmp_path):
    port, database = free_port(), f"sqlite:///{tmp_path}/other.db"
    with RunningQueue(database, port=port) as queue:
        job_id = queue.add(kind="stepping", args={"gate": "gate"})
        worker = work(url=queue.url)
        trail.started(job_id)
    trail.open()
    until(lambda: logged(worker, "queue_unavailable"))
    assert not trail("end")
    with RunningQueue(database, port=port) as again:
        assert reaches(again, job_id, "succeeded")["attempt"] == 1
