"""The service goes on through silent connections, a pooler, its own bugs and idle clients."""

import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

import httpx
import psycopg
import pytest
from structlog.testing import capture_logs

from bridge.queue.background.due_work import DueWork
from bridge.queue.background.timer import Timer
from bridge.queue.domain import payloads
from bridge.queue.timings import Timings
from tests.queue.test_command import address
from tests.support.postgres import left_in_sessions
from tests.support.processes import BIN
from tests.support.queue import Clock, ids
from tests.support.waiting import PATIENCE, until

HALF_SENT = [
    b"",
    b"POST /v1/jobs HTTP/1.1\r\nHo",
    b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
]


def wakes(waiting, submitting):
    with ThreadPoolExecutor() as pool:
        waiting.service.timer.workers_seen.called_at.clear()
        poll = pool.submit(waiting.take, wait=30, worker="waiting")
        until(lambda: "waiting" in waiting.service.timer.workers_seen.called_at)
        waiting.work()  # shares the poll's first claim, or follows it
        return submitting.add() == poll.result(25)["job_id"]


@pytest.fixture
def start_patient(start):
    """Its long polls end only when they are woken."""
    return lambda url, **timings: start(url, clock=Clock(), timings=Timings(poll_every=600, **timings))


def test_submits_and_wakeups_recover_from_silent_connections(start_patient, relay):
    queue, other = start_patient(relay.url, listener_patience=0.5), start_patient(relay.direct_url)
    assert wakes(queue, other)
    relay.go_silent()
    assert wakes(other, queue) and wakes(queue, other)


def test_it_works_behind_pgbouncer_and_leaves_nothing_there(start_patient, pgbouncer, postgres):
    url = pgbouncer.new_database()
    one, two = start_patient(url), start_patient(url)
    direct = start_patient(url.replace(f":{pgbouncer.port}/", f":{postgres.port}/"))
    for _ in range(8):
        one.add(concurrency={}, coalesce={}, rate_limit={"limit": 100})
        two.run_next()
    assert ids(one.bulk([{}] * 300)) == ids(two.claim())
    assert wakes(one, two) and wakes(one, direct) and wakes(direct, two)
    assert one.read("/v1/ready") == {"ready": True}
    assert left_in_sessions(url) == []


def test_a_database_that_only_reads_is_not_ready(start, postgres):
    url = postgres.new_database()
    queue, name = start(url, clock=Clock()), url.rpartition("/")[2]
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        assert queue.read("/v1/stats")["paused"] == []
        queue.expect(503, "GET", "/v1/ready")
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert queue.read("/v1/ready") == {"ready": True}


@pytest.mark.parametrize(
    "harm",
    [
        "CREATE UNIQUE INDEX too_strict ON queue_requests (correlation_id)",
        "DROP TABLE queue_correlations",
    ],
)
def test_a_failing_statement_is_a_fault_and_no_outage(start, database_url, harm):
    monotonic = Clock(0)
    queue = start(database_url, clock=Clock(), timings=Timings(monotonic=monotonic))
    queue.add(correlation_id="s3cret")
    queue.sql(harm)
    with capture_logs() as logs:
        queue.submit(code=500, correlation_id="s3cret")
    [line] = logs
    assert line["event"] == "request_failed" and "storage" in line["where"] and "s3cret" not in str(line)
    assert queue.add()
    assert queue.read("/v1/ready") == {"ready": True, "faults": ["request_failed"]}
    monotonic.now += 300
    assert queue.read("/v1/ready") == {"ready": True}


@pytest.mark.parametrize(("owner", "step"), [(DueWork, "look"), (Timer, "keep_ticking")])
def test_a_timer_that_fails_or_dies_is_not_ready_until_it_runs_again(start, monkeypatch, owner, step):
    works, broken, later = getattr(owner, step), [True], Clock(0)
    monkeypatch.setattr(owner, step, lambda *given: 1 / 0 if broken else works(*given))
    with capture_logs() as logs:
        queue = start(timings=Timings(monotonic=lambda: time.monotonic() + later.now))
        until(lambda: queue.request("GET", "/v1/ready").status_code == 503)
    answer = queue.expect(503, "GET", "/v1/ready")
    assert "database" not in answer["detail"] and answer["faults"] == ["timer_failed"]
    assert logs[0]["error"] == "ZeroDivisionError" and "test_partial_failures" in logs[0]["where"]
    job_id = queue.add(delay=0.01)
    broken.clear()
    assert queue.take(wait=30)["job_id"] == job_id
    later.now += 5
    assert queue.read("/v1/ready")["ready"]


@pytest.mark.parametrize("place", [1, 200, 999])
def test_a_bulk_that_breaks_a_constraint_stores_nothing(start, database_url, place):
    queue = start(database_url, clock=Clock())
    queue.sql("CREATE UNIQUE INDEX too_strict ON queue_requests (correlation_id)")
    jobs = [{"kind": "task", "correlation_id": str(n % place if n == place else n)} for n in range(1000)]
    queue.expect(500, "POST", "/v1/jobs/bulk", {"jobs": jobs})
    assert ids(queue.jobs()) == [] and queue.add()


def test_others_are_answered_while_a_large_body_is_parsed(any_queue, monkeypatch):
    parse, begun, going_on = payloads.parse, threading.Event(), threading.Event()

    def slow_parse(body):
        if len(body) > 2**20:
            begun.set()
            going_on.wait(PATIENCE)
        return parse(body)

    monkeypatch.setattr(payloads, "parse", slow_parse)
    numbers = b"[%b]" % b",".join([b"1.10", b"2.5"] * 150_000)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(
            any_queue.expect, 202, "POST", "/v1/jobs", b'{"kind":"task","args":{"n":%b}}' % numbers
        )
        begun.wait(PATIENCE)
        assert any_queue.add() and not large.done()
        going_on.set()
        assert numbers in any_queue.request("GET", large.result()["status_url"]).content


def connect(stack, url, sent):
    client = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), PATIENCE))
    client.sendall(sent)
    return client


def test_stalled_connections_are_closed_and_a_long_poll_is_not(start):
    queue = start(clock=Clock(), timings=Timings(stall=1))
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        poll = pool.submit(queue.take, wait=30)
        until(lambda: queue.service.timer.workers_seen.called_at)
        assert [client.recv(1) for client in [connect(stack, queue.url, s) for s in HALF_SENT]] == [b""] * 3
        assert queue.add() == poll.result()["job_id"]
    assert queue.read("/v1/ready") == {"ready": True}


def test_a_kept_alive_connection_is_closed_only_if_its_next_request_stalls(start):
    queue, request = (
        start(clock=Clock(), timings=Timings(stall=1)),
        b"GET /v1/ready HTTP/1.1\r\nHost: localhost\r\n\r\n",
    )
    with ExitStack() as stack:
        kept = connect(stack, queue.url, request)
        for next_request in (request, HALF_SENT[1]):
            answer = HTTPResponse(kept)
            answer.begin()
            assert answer.read() == b'{"ready":true}'
            assert connect(stack, queue.url, b"").recv(1) == b""  # so the limit has passed
            kept.sendall(next_request)
        assert kept.recv(1) == b""


def test_submits_go_on_beside_more_idle_connections_than_the_process_has_files(sbridge):
    process = sbridge.spawn("sh", "-c", f"ulimit -n 256; exec {BIN}/sbridge queue --port 0")
    url = address(process)

    def post(path, **body):
        return httpx.post(url + path, json=body, timeout=PATIENCE, trust_env=False, verify=False).json()

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        poll = pool.submit(post, "/v1/work", worker="test", claim=1, wait=30, kinds=["last"])
        for _ in range(4):
            for sent in HALF_SENT * 30:
                connect(stack, url, sent)
            assert post("/v1/jobs", kind="task")["outcome"] == "created"
        assert post("/v1/jobs", kind="last")["job_id"] == poll.result()["jobs"][0]["job_id"]
    assert "too_many_connections" in process.stderr and "Traceback" not in process.stderr


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("a small file system cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_nearly_full_disk_is_used_up_and_its_outage_is_logged_once(small_disk, start):
    (ballast := small_disk / "ballast").write_bytes(bytes(4 * 2**20))
    clock, large = Clock(), {"kind": "task", "args": {"text": "x" * 100_000}}
    queue = start(f"sqlite:///{small_disk}/queue.db", clock=Clock(), timings=Timings(monotonic=clock))
    with capture_logs() as logs:
        answers = [queue.request("POST", "/v1/jobs", large).status_code for _ in range(250)]
        assert answers.index(503) > 170, "the jobs have most of the 20 MB, and the write-ahead log does not"
        assert [queue.counts() and queue.submit(code=503, **large) for _ in range(5)]
        ballast.unlink()
        queue.add(**large)
        clock.now += 60
        assert queue.counts() == {"ready": answers.count(202) + 1}
    assert [entry["event"] for entry in logs] == ["database_unavailable", "database_available"]
