import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest
from sqlalchemy import event

from bridge.jobs.declaring.definition import JobDefinition
from bridge.queue.background.clock_watch import GRACE_SECONDS
from bridge.queue.storage import page_queries
from bridge.queue.timings import Timings
from tests.support.queue import Clock, ids, ticket
from tests.support.waiting import until

ONE = {"key": "a", "limit": 1}


def test_lower_priority_goes_first_then_older_across_queues_and_kinds(queue):
    lanes = [("a", "x", 5), ("b", "y", 0), ("a", "y", -1), ("a", "x", 0), ("c", "z", 5)]
    jobs = [queue.add(queue=name, kind=kind, priority=priority) for name, kind, priority in lanes]
    assert queue.claim(queues=["b"], kinds=["x"]) == queue.claim(queues=[]) == []
    assert ids(queue.claim(2) + queue.claim()) == [jobs[n] for n in (2, 1, 3, 0, 4)]


def test_failures_wait_twice_as_long_each_time_until_attempts_run_out(queue):
    job_id = queue.add(max_attempts=4, retry_delay=10)
    for delay in (10, 20, 40):
        queue.fail(queue.take(), error=f"after {delay}")
        waiting = queue.job(job_id)
        assert (waiting["status"], waiting["error"]) == ("scheduled", f"after {delay}")
        assert delay / 2 <= datetime.fromisoformat(waiting["run_at"]).timestamp() - queue.clock.now <= delay
        queue.advance(delay)
    queue.fail(queue.take(), error="nul \0")
    failed = queue.job(job_id)
    assert (failed["status"], failed["error"], failed["attempt"]) == ("failed", "nul \0", 4)
    assert queue.sql("SELECT attempt FROM queue_errors ORDER BY attempt") == [(1,), (2,), (3,), (4,)]


def test_a_retry_by_hand_gets_fresh_attempts(queue):
    job_id = queue.add(max_attempts=2, retry_delay=0)
    queue.fail(queue.take(), retry=False)
    assert queue.status(job_id) == "failed"
    assert queue.post(f"/v1/jobs/{job_id}/retry")["status"] == "ready"
    queue.fail(queue.take())
    assert queue.run_next()["attempt"] == 3
    done = queue.job(job_id)
    assert (done["status"], done["error"], done["reason"]) == ("succeeded", None, None)


def test_a_stale_report_is_lost_and_a_repeated_one_harmless(queue):
    job_id = queue.add()
    old = queue.take(lease=5)
    queue.advance(5)
    assert queue.finish(old) == [job_id]
    new = queue.take()
    assert queue.work(renew=[ticket(old)])["lost"] == queue.work(release=[ticket(old)])["lost"] == [job_id]
    assert queue.finish(new, result=1) == queue.finish(new, result=2) == queue.fail(new) == []
    assert queue.job(job_id)["result"] == 1


@pytest.mark.parametrize("fields", [{"job_id": "\ud800"}, {"result": "\ud800"}, {"attempt": 10**30}])
def test_a_report_that_cannot_be_stored_is_refused_by_field(any_queue, fields):
    body = {"worker": "test", "finished": [{"job_id": "a", "attempt": 1, "ok": True} | fields]}
    assert f"finished.0.{next(iter(fields))}" in any_queue.expect(422, "POST", "/v1/work", body)["detail"]


def test_releases_cost_nothing_and_the_third_lapse_fails_the_job(queue):
    job_id = queue.add(max_attempts=1)
    for _ in range(4):
        queue.work(release=[ticket(queue.take())])
    for expected in ("ready", "ready", "failed"):
        job = queue.take(lease=5)
        queue.advance(4)
        queue.work(renew=[ticket(job)], lease=5)
        queue.advance(4)
        assert queue.status(job_id) == "running"
        queue.advance(1)
        assert queue.status(job_id) == expected


@pytest.mark.parametrize("ending", ["report", "lapse"])
def test_a_cancelled_running_job_keeps_its_slot_until_its_attempt_ends(queue, ending):
    jobs = [queue.add(concurrency=ONE) for _ in range(2)]
    job = queue.take(lease=5)
    queue.post(f"/v1/jobs/{jobs[0]}/cancel")
    for _ in range(2):
        assert queue.work(renew=[ticket(job, stuck=True)], lease=5, claim=1) == {"jobs": [], "lost": jobs[:1]}
        queue.advance(4)
    assert "cannot be interrupted" in queue.job(jobs[0])["reason"]
    if ending == "report":
        assert queue.fail(job) == jobs[:1]
    else:
        queue.advance(5)
    assert queue.statuses(jobs) == ["cancelled", "ready"]


def test_a_job_that_succeeds_before_its_cancel_takes_effect_keeps_its_result(queue):
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": [{"kind": "task"}]})["batch_id"]
    job = queue.take()
    queue.post(f"/v1/batches/{batch_id}/cancel")
    assert "the cancel is waiting" in queue.job(job["job_id"])["reason"]
    assert queue.finish(job, result=7) == queue.finish(job, result=7) == []
    done, batch = queue.job(job["job_id"]), queue.read(f"/v1/batches/{batch_id}")
    assert (done["status"], done["result"]) == ("succeeded", 7) and "finished first" in done["reason"]
    assert (batch["status"], batch["completed_jobs"], batch["failed_jobs"]) == ("failed", 1, 0)


def test_after_a_restart_workers_get_time_to_report(start, database_url):
    clock = Clock()
    with start(database_url, clock=clock) as before:
        jobs = [before.add(), before.add()]
        reported, _ = before.claim(lease=5)
    clock.now += 600
    after = start(database_url, clock=clock)
    after.advance(GRACE_SECONDS - 1)
    assert after.finish(reported) == []
    after.advance(1)
    assert after.statuses(jobs) == ["succeeded", "ready"]


def test_a_long_poll_ends_for_a_submit_a_due_job_or_a_rate_limit(start):
    queue = start()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(queue.take, wait=30)
        until(lambda: queue.service.timer.workers_seen.called_at)
        job_id = queue.add(rate_limit={"limit": 1, "per": 0.2})
        assert poll.result()["job_id"] == job_id
    for fields in ({"rate_limit": {"limit": 1, "per": 0.2}}, {"delay": 0.1}):
        assert queue.add(**fields) == queue.take(wait=30)["job_id"]
    assert queue.claim(wait=0.05) == []


def test_a_caller_that_hangs_up_claims_nothing(any_queue):
    with pytest.raises(httpx.ReadTimeout):
        any_queue.http.post("/v1/work", json={"worker": "gone", "claim": 1, "wait": 30}, timeout=0.2)
    job_id = any_queue.add()
    assert any_queue.take(wait=30)["job_id"] == job_id


def test_workers_are_remembered_by_name(queue):
    queue.work(worker="one")
    queue.run(queue.service.timer.note_workers())
    assert queue.sql("SELECT seen_at FROM queue_workers WHERE id = 'one'") == [(queue.clock.now,)]


def test_a_worker_is_known_by_what_it_takes_and_when_it_really_called(queue):
    def known():
        found = queue.run(queue.service.store.read(page_queries.workers))
        return [(each["seen_at"], each["takes"]) for each in found if each["name"] == "mailer"]

    claimed_at = queue.clock.now
    queue.add()
    queue.take(worker="mailer", kinds=["task"])
    queue.advance(3)
    assert known() == [(claimed_at, None)]  # all that is left if the service is killed now
    for fields, takes in [
        ({}, {"queues": None, "kinds": ["task"]}),
        ({}, {"queues": None, "kinds": ["task"]}),
        ({"claim": 1, "queues": ["mail"]}, {"queues": ["mail"], "kinds": None}),
    ]:
        queue.work(worker="mailer", **fields)
        queue.advance(4)
        queue.run(queue.service.timer.note_workers())
        assert known() == [(queue.clock.now - 4, takes)]


def test_a_claim_says_which_jobs_have_a_concurrency_limit(queue):
    queue.add(concurrency=ONE), queue.add(rate_limit=ONE), queue.add()
    assert [job["has_concurrency_limit"] for job in queue.claim()] == [True, False, False]


def test_jobs_that_lapsed_twice_are_handed_out_singly_and_hold_no_other_job_up(queue):
    suspects = [queue.add(max_attempts=1) for _ in range(3)]
    for _ in range(2):
        assert [job["suspect"] for job in queue.claim(lease=5, suspects=0)] == [False] * 3
        queue.advance(5)
    healthy = [queue.add() for _ in range(3)]
    assert ids(queue.claim(1, suspects=0)) == healthy[:1]
    claimed = queue.claim(2) + queue.claim()
    assert ids(claimed) == [suspects[0], healthy[1], suspects[1], healthy[2]]
    assert [job["suspect"] for job in claimed] == [True, False, True, False]


def test_jobs_whose_process_died_are_handed_out_together_and_fail_by_their_own_crashes(queue):
    suspects = [queue.add(max_attempts=1) for _ in range(3)]
    assert queue.work(crashed=[ticket(job) for job in queue.claim()])["lost"] == []
    culprit, *others = queue.claim(suspects=0)
    assert [(job["suspect"], job["crashed"]) for job in (culprit, *others)] == [(True, True)] * 3
    queue.work(crashed=[ticket(culprit)])
    queue.work(crashed=[ticket(queue.take(), error="signal 11")])
    assert queue.statuses(suspects) == ["failed", "running", "running"]
    assert queue.job(suspects[0])["error"] == "signal 11"
    assert not queue.post(f"/v1/jobs/{suspects[0]}/retry")["suspect"]


@pytest.mark.parametrize(
    ("options", "longest"),
    [
        ({}, 3600),
        ({"max_retry_delay": 10}, 10),
        ({"retry_delay": 7200}, 7200),
        ({"max_retry_delay": 10**5}, 10**5),
    ],
)
def test_the_wait_after_a_failure_stops_doubling(any_queue, options, longest):
    queue = any_queue
    queue.add(max_attempts=25, **options)
    for _ in range(20):
        queue.fail(queue.take())
        [(wait,)] = queue.sql("SELECT due_at - :now FROM queue_pending", now=queue.clock.now)
        queue.advance(wait + 1)
    assert longest / 2 <= wait <= longest


def test_an_errors_type_is_kept_until_the_next_attempt_ends(queue):
    job_id = queue.add(retry_delay=0)
    queue.fail(queue.take(), error_type="KeyError")
    job = queue.take()
    queue.work(renew=[ticket(job)])
    assert queue.post("/v1/jobs/statuses", {"job_ids": [job_id]})["jobs"][0]["error_type"] == "KeyError"
    queue.finish(job)
    assert queue.job(job_id)["error_type"] is None


def test_arguments_that_the_queue_takes_too_wait_uncharged_for_another_worker(start, database_url):
    def first(order: int, gift: bool = False): ...
    def second(order: int): ...

    clock = Clock()
    with start(database_url, clock=clock, jobs={"task": JobDefinition(first, kind="task")}) as before:
        fits, outdated = (
            before.add(args={"order": 1, **more}, max_attempts=2) for more in ({}, {"gift": True})
        )
    queue = start(database_url, clock=clock, jobs={"task": JobDefinition(second, kind="task")})
    for expected in ("ready", "failed", "failed"):
        queue.fail(*queue.claim(), error="args.order: no", retry=False, unfit=True)
        queue.advance(15)
        assert queue.statuses([fits, outdated]) == ["ready", expected]


@pytest.mark.parametrize("stalled_at", ["the start", "the commit"])
def test_the_claims_of_a_call_that_got_503_are_undone_uncharged(start, database_url, stalled_at):
    going_on = threading.Event()
    queue = start(database_url, clock=Clock(), timings=Timings(database_patience=2))
    jobs = [queue.add(concurrency={"limit": 2}) for _ in range(3)]
    engine = queue.service.store._database.engine
    event.listen(engine, "begin" if stalled_at == "the start" else "commit", lambda _: going_on.wait())
    queue.expect(503, "POST", "/v1/work", {"worker": "unlucky", "claim": 5})
    going_on.set()
    claimed = until(queue.claim)
    assert [(job["job_id"], job["attempt"], job["suspect"]) for job in claimed] == [
        (each, 1, False) for each in jobs[:2]
    ]


@pytest.mark.parametrize("beside", [None, "a renewal", "a stale report", "an id that is none"])
def test_successes_are_recorded_alike_whatever_else_their_call_reports(queue, beside):
    members = [{"kind": "task", "concurrency": {"limit": 3}}] * 4
    batch_id = queue.expect(202, "POST", "/v1/batches", {"jobs": members})["batch_id"]
    first, second, third = queue.claim()
    finished, renew = [ticket(first, ok=True, result=[1, "a,b"]), ticket(second, ok=True)], []
    if beside == "a renewal":
        renew = [ticket(third)]
    elif beside:
        finished.append(ticket(third, ok=True) | ({"attempt": 7} if "stale" in beside else {"job_id": "a\0"}))
    answer = queue.work(finished=finished, renew=renew, claim=5)
    assert (answer["lost"], len(answer["jobs"])) == ([each["job_id"] for each in finished[2:]], 1)
    assert [queue.job(job["job_id"])["result"] for job in (first, second)] == [[1, "a,b"], None]
    assert queue.counts() == {"succeeded": 2, "running": 2}
    assert queue.read(f"/v1/batches/{batch_id}")["completed_jobs"] == 2
    assert queue.sql("SELECT held, blocked FROM queue_slots") == [(2, 0)]
