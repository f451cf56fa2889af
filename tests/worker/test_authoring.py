"""Hooks, progress, logs and Sentry, in real worker processes."""

import json
import os
import signal
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.processes import Launcher
from tests.support.queue import RunningQueue
from tests.support.waiting import until
from tests.worker.helpers import all_succeed, logged, reaches, start_worker, whole_lines

AUTHORED = Path(__file__).with_name("authored_jobs.py")
HOOKED = """
import os, pathlib, threading, time
from bridge import job, on_startup

@on_startup
def connect():
    while pathlib.Path("slow").exists():
        pathlib.Path("connecting").touch()
        time.sleep(0.01)
    if pathlib.Path("down").exists():
        threading.Thread(target=time.sleep, args=[600]).start()
        raise ConnectionError("the database is down")

@job
def pid():
    return os.getpid()
"""
WITH_VARIABLES = """
from contextvars import ContextVar
from bridge import around_job, job, on_shutdown, on_startup

database, tokens = ContextVar("database", default="closed"), []

def add(word):
    database.set(f"{database.get()}/{word}")

@on_startup
STYLE connect(): tokens.append(database.set("open"))
@on_startup
def make_pool(): add("pooled")

@on_shutdown
def last(): print(database.get())
@on_shutdown
async def disconnect():
    print(database.get())
    database.reset(tokens.pop())

@around_job
def in_thread(_): yield add("around")
@around_job
async def on_loop(_): yield add("around")

@job
def plain(): return database.get()
@job
async def awaited(): return database.get()
"""


def sentry_events(folder):
    return whole_lines((folder / "sentry").read_text())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One queue, and one worker with a worker's token, for the tests that do not stop it."""
    home = tmp_path_factory.mktemp("authoring")
    tokens = {"QUEUE_ADMIN_TOKENS": "admin", "QUEUE_WORKER_TOKENS": "worker"}
    with RunningQueue(f"sqlite:///{home}/queue.db", **tokens) as queue, closing(Launcher(home)) as launcher:
        queue.http.headers["Authorization"] = "Bearer admin"
        launcher.settings["QUEUE_TOKEN"] = "worker"
        yield queue, start_worker(launcher, queue.url, AUTHORED), launcher.folder


def test_a_jobs_lines_appear_at_once_with_its_labels(shared):
    queue, worker, folder = shared
    (folder / "gate").unlink(missing_ok=True)
    job_id = queue.add(kind="greet", correlation_id="order-1")
    until(lambda: worker.stdout == "printed\n")
    [line] = logged(worker, "hello Ada")
    assert line | {"timestamp": 0} == {
        "event": "hello Ada",
        "level": "info",
        "logger": "shop",
        "timestamp": 0,
        "total": 3,
        "job_id": job_id,
        "attempt": 1,
        "kind": "greet",
        "correlation_id": "order-1",
        "extra_kind": "gift",
    }
    assert not logged(worker, "hidden")
    [odd] = logged(worker, "odd")
    assert (odd["sums"], odd["mean"], odd["days"]) == ("{(1, 2): 3}", "nan", ["2030-01-02"])
    (folder / "gate").touch()
    all_succeed(queue, [job_id])


def test_the_latest_progress_arrives_from_a_job_that_blocks_and_from_one_that_ends(shared):
    queue, _, folder = shared
    (folder / "gate").unlink(missing_ok=True)
    job_id = queue.add(kind="count")
    until(lambda: queue.job(job_id)["progress"] == {"fraction": 0.5, "note": "row 50000"})
    (folder / "gate").touch()
    assert reaches(queue, job_id, "succeeded")["progress"] == {"fraction": 1, "note": "done \\ud800\0"}


@pytest.mark.parametrize("kind", ["hang", "async_hang"])
def test_a_timeout_says_where_the_job_was_and_reaches_sentry(shared, kind):
    queue, _, folder = shared
    for timeout in (0.3, 3, 30):  # until the job has had the time to get there
        failed = reaches(queue, queue.add(kind=kind, timeout=timeout, max_attempts=1), "failed")
        if "sleep(600)" in (failed["traceback"] or ""):
            break
    assert failed["traceback"].splitlines()[1].endswith(f"in {kind}")
    assert f"sleep(600)  # {kind}" in failed["traceback"] and failed["progress"]["note"] == "stuck"

    def captured():
        events = sentry_events(folder) if (folder / "sentry").exists() else []
        return [each for each in events if each["extra"]["job_id"] == failed["job_id"]]

    [event] = until(captured)
    assert event["exception"]["values"][0]["type"] == "TimeoutError"


def test_a_failure_reaches_a_sentry_that_has_its_default_settings(sbridge, queue, work):
    worker = work(AUTHORED)
    job_id = reaches(queue, queue.add(kind="fail", args={"card": "1"}, max_attempts=1), "failed")["job_id"]
    assert worker.terminate() == 0
    [event] = [each for each in sentry_events(sbridge.folder) if each["extra"]["job_id"] == job_id]
    assert event["exception"]["values"][0]["type"] == "ValueError"


def test_a_callback_reads_every_result_with_the_workers_token(shared):
    queue, *_ = shared
    members = [{"kind": "member", "args": {"n": n}} for n in range(250)]
    queue.expect(202, "POST", "/v1/batches", {"jobs": members, "on_finish": {"kind": "total"}})
    queue.finish(*queue.claim(kinds=["member"]))
    assert reaches(queue, queue.jobs(kind="total")[0]["job_id"], "succeeded")["result"] == sum(range(250))
    assert len(queue.jobs(kind="later")) == 1


def test_each_process_runs_its_hooks_and_flushes_each_failure_to_sentry_once(sbridge, queue, work):
    sbridge.settings["SLOW_SHUTDOWN"] = 0.6  # longer than a process gets for its exit
    sbridge.settings["SENTRY_LOGGED_ERRORS"] = 1  # the shared worker has Sentry's defaults
    worker = work(AUTHORED, processes=2, clean_up=0.3)
    failing = [queue.add(kind="fail", args={"card": "4111-4111"}, max_attempts=1) for _ in range(3)]
    assert reaches(queue, queue.add(kind="later", max_attempts=1), "succeeded")["attempt"] == 2
    assert all("ValueError: 4111-4111" in reaches(queue, each, "failed")["traceback"] for each in failing)
    assert worker.terminate() == 0
    words = defaultdict(list)
    for pid, word in map(str.split, (sbridge.folder / "hooks").read_text().splitlines()):
        words[pid].append(word)
    assert list(words.values()) == [["connect", "broken", "disconnect"]] * 2
    events = [each for each in sentry_events(sbridge.folder) if each["extra"]["job_id"]]
    assert sorted(each["extra"]["job_id"] for each in events) == sorted(failing)
    for event in events:
        assert list(event["tags"]) == [event["extra"]["job_id"]]
        assert event["exception"]["values"][0]["value"] == "4111-4111"
    assert len(logged(worker, "job_failed")) == 3 and "4111-4111" not in worker.stderr


@pytest.mark.parametrize("style", ["def", "async def"])
def test_what_a_startup_hook_sets_in_its_context_reaches_jobs_and_other_hooks(sbridge, queue, work, style):
    (sbridge.folder / "tasks.py").write_text(WITH_VARIABLES.replace("STYLE", style))
    worker = work("tasks")
    for kind in ("plain", "awaited") * 2:
        assert reaches(queue, queue.add(kind=kind), "succeeded")["result"] == "open/pooled/around/around"
    assert worker.terminate() == 0
    assert worker.stdout.split() == ["open/pooled", "closed"]


def test_a_modules_own_setting_of_the_garbage_collector_is_kept(sbridge, queue, work):
    module = "import gc\nfrom bridge import job\ngc.set_threshold(1234)\n@job\ndef threshold(): "
    (sbridge.folder / "tasks.py").write_text(f"{module}return gc.get_threshold()[0]")
    work("tasks")
    assert reaches(queue, queue.add(kind="threshold"), "succeeded")["result"] == 1234


def test_a_job_gets_its_libraries_whole(sbridge, queue, work):
    module = "import io, sys, structlog\nfrom bridge import job\n@job\ndef render():\n"
    body = "structlog.dev.rich_traceback(io.StringIO(), (KeyError, KeyError(), None))"
    (sbridge.folder / "tasks.py").write_text(f"{module}    {body}\n    return None in sys.modules.values()")
    work("tasks")
    assert reaches(queue, queue.add(kind="render"), "succeeded")["result"] is False


def test_a_startup_hook_that_fails_stops_the_worker_before_any_claim(sbridge, queue, work):
    (sbridge.folder / "tasks.py").write_text(HOOKED)
    (sbridge.folder / "down").touch()
    job_id = queue.add(kind="pid")
    worker = work("tasks", clean_up=0.1)
    assert (worker.code, queue.job(job_id)["attempt"]) == (1, 0)
    assert "@on_startup connect failed: ConnectionError: the database is down" in worker.stderr


def test_a_later_process_whose_hook_is_slow_or_fails_costs_its_job_nothing(sbridge, queue, work, trail):
    (sbridge.folder / "tasks.py").write_text(HOOKED)
    worker = work("tasks", clean_up=0.1)
    first = reaches(queue, queue.add(kind="pid"), "succeeded")["result"]
    trail.open("slow")
    trail.open("down")
    os.kill(first, signal.SIGKILL)
    until((sbridge.folder / "connecting").exists)
    job_id = queue.add(kind="pid", max_attempts=1, timeout=60)
    (sbridge.folder / "slow").unlink()
    until(lambda: "worker_cannot_start" in worker.stderr)
    (sbridge.folder / "down").unlink()
    assert not reaches(queue, job_id, "succeeded")["suspect"]
    assert queue.read(f"/v1/jobs/{job_id}/attempts") == {"attempts": []}


CONFIGURATIONS = """
import logging.config, os, types
from bridge.jobs.running.running_job import RunningAttempt, running
from bridge.worker.execution import job_logs

def configured(**options):
    console = {"class": "logging.StreamHandler", "formatter": "own"}
    formatters = {"own": {"format": "own %(job_id)s %(message)s"}}
    logging.config.dictConfig(dict(version=1, formatters=formatters, handlers=dict(out=console), **options))

for name, configure in {
    "level": lambda: logging.basicConfig(level="DEBUG"),
    "format": lambda: logging.basicConfig(format="own %(job_id)s %(message)s"),
    "root": lambda: configured(root={"handlers": ["out"]}),
    "logger": lambda: configured(loggers={"shop": {"handlers": ["out"]}}),
    "no-handler": lambda: configured(root={"level": "INFO"}),
    "added": lambda: logging.root.addHandler(logging.NullHandler()),
}.items():
    if not os.fork():
        job_logs.configure_job_logs()
        job_logs.log(logging.INFO, "before")
        configure()
        running.set(RunningAttempt(types.SimpleNamespace(labels={"job_id": "j1"}), None))
        logging.getLogger("shop").debug(name + ":debug")
        logging.getLogger("shop").info(name + ":info")
        job_logs.log_exception(name + ":failure", {"job_id": "j1"}, ValueError("4111-4111"))
        os._exit(0)
    os.wait()
"""


def test_a_librarys_warnings_appear_but_not_the_urls_that_it_logs(sbridge):
    script = """import logging; from bridge.worker.execution import job_logs; job_logs.configure_job_logs()
logging.getLogger("httpx").info("GET /?sig=secret"); logging.getLogger("azure.storage").warning("slow")"""
    lines = sbridge.spawn(sys.executable, "-c", script)
    assert lines.code == 0 and [json.loads(line)["event"] for line in lines.stderr.splitlines()] == ["slow"]


def test_a_users_own_configuration_neither_loses_nor_doubles_a_line(sbridge):
    process = sbridge.spawn(sys.executable, "-c", CONFIGURATIONS)
    assert process.code == 0 and "4111-4111" not in process.stderr
    shown = [line for line in process.stderr.splitlines() if "j1" in line]
    assert [line if line.startswith("own") else json.loads(line)["event"] for line in shown] == [
        *("level:debug", "level:info", "level:failure"),
        *("own j1 format:info", "own j1 format:failure"),
        *("own j1 root:info", "own j1 root:failure"),
        *("own j1 logger:info", "logger:failure"),
        *("no-handler:info", "no-handler:failure"),
        *("added:info", "added:failure"),
    ]
