"""The worker and a queue that is away, out of reach or refuses."""

import signal
from contextlib import closing

import pytest

from bridge.jobs.client.connection import QueueConnection
from bridge.jobs.running.attempt import MAX_ENTRY_BYTES
from bridge.worker.reports import Ticket, release, success
from bridge.worker.supervisor.unheard_reports import UnheardReports
from bridge.worker.supervisor.work_api import WorkApi
from bridge.worker.timing import Timing
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.target import Answer
from tests.support.waiting import until
from tests.worker.helpers import ONE, Cable, alive, reaches, stopped_clock

NO_JOBS = Answer(200, {"jobs": [], "lost": []})


def test_it_waits_for_the_queue_and_loses_no_finish_while_that_is_away(tmp_path, work, trail):
    port, database = free_port(), f"sqlite:///{tmp_path}/other.db"
    worker = work(url=f"http://127.0.0.1:{port}")
    until(lambda: "queue_unavailable" in worker.stderr)
    with RunningQueue(database, port=port) as queue:
        trail.started(job_id := queue.add(kind="plain"))
    trail.open()
    until(lambda: trail("end"))
    with RunningQueue(database, port=port) as queue:
        assert reaches(queue, job_id, "succeeded")["attempt"] == 1
        reaches(queue, queue.add(kind="pid"), "succeeded")


@stopped_clock
@pytest.mark.parametrize("fault", ["cut off", "frozen"])
def test_a_job_with_a_limit_stops_before_its_lease_lapses_and_others_run_on(queue, work, trail, fault):
    limited, free = queue.add(kind="plain", concurrency=ONE), queue.add(kind="plain")
    with closing(Cable(queue.url)) as cable:
        worker = work(url=cable.url, lease=2)
        trail.started(limited, free)
        if fault == "frozen":
            worker.send(signal.SIGSTOP)
        cable.connected = False
        until(lambda: not any(alive(note.pid) for note in trail("start", limited)))
        assert alive(trail("start", free)[0].pid)


@stopped_clock
def test_a_job_with_a_limit_is_restarted_uncharged_by_an_outage_that_outlasts_its_lease(
    tmp_path, clock, work, trail
):
    port, database = free_port(), f"sqlite:///{tmp_path}/other.db"
    with RunningQueue(database, port=port, clock=clock) as queue:
        work(url=queue.url, lease=2)
        trail.started(job_id := queue.add(kind="awaited", concurrency=ONE, max_attempts=1))
    until(lambda: trail("end") or not alive(trail("start")[0].pid))
    trail.open()
    with RunningQueue(database, port=port, clock=clock) as queue:
        done = reaches(queue, job_id, "succeeded")
    assert done["attempt"] > 1 and not done["suspect"]


@pytest.fixture
async def api(target):
    """A worker's calls, which `target` answers in the queue's place."""
    api = WorkApi(
        QueueConnection.load(QUEUE_URL=target.url.removesuffix("/v1/jobs")), None, Timing(retry_pause=0)
    )
    yield api
    await api.close()


@pytest.mark.anyio
@pytest.mark.parametrize("fault", [Answer(hang_up=True), Answer(503), Answer(401), Answer(200, b"<html>")])
async def test_a_report_is_kept_until_the_queue_has_heard_it(api, target, fault):
    unheard, answers = (
        UnheardReports([success(Ticket("a", 1), 42), release(Ticket("b", 1))]),
        iter([fault, NO_JOBS]),
    )
    target.script = lambda _: next(answers)
    while unheard:
        await api.report(unheard, unheard.take(10))
    first, second = (call.body for call in target.calls)
    assert (first["finished"], first["release"]) == (second["finished"], second["release"])
    assert first["finished"][0]["result"] == 42


@pytest.mark.anyio
async def test_a_claim_whose_answer_is_lost_is_undone_uncharged(api, target, queue):
    def lose_the_answer(call):
        queue.post("/v1/work", call.content)
        return Answer(hang_up=True)

    job_id, target.script = queue.add(), lose_the_answer
    assert await api.poll(1, 1) == []
    assert queue.status(job_id) == "running"
    await api.renew([], set())
    job = reaches(queue, job_id, "ready")
    assert (job["attempt"], job["suspect"]) == (0, False)


@pytest.mark.anyio
@pytest.mark.parametrize(("user", "sent"), [("", "Bearer secret"), ("ann:p%40ss@", "Basic YW5uOnBAc3M=")])
async def test_calls_keep_the_urls_path_and_credentials_behind_a_proxy(target, monkeypatch, user, sent):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", target.url.removesuffix("/v1/jobs"))
    target.script = lambda _: NO_JOBS
    connection = QueueConnection.load(QUEUE_URL=f"http://{user}queue.invalid/shop", QUEUE_TOKEN="secret")
    api = WorkApi(connection, None, Timing())
    assert await api.renew([], set()) == set()
    await api.close()
    [call] = target.calls
    assert (call.headers["Host"], call.path) == ("queue.invalid", "/shop/v1/work")
    assert call.headers["Authorization"] == sent


def test_large_results_are_spread_over_requests():
    unheard = UnheardReports(success(Ticket(name, 1), "x" * (MAX_ENTRY_BYTES // 2 - 100)) for name in "abc")
    assert [[report.ticket.job_id for report in unheard.take(10)] for _ in range(2)] == [["a", "b"], ["c"]]
