"""How the supervisor and its child processes start and end."""

import os
import signal
import sys
from collections import Counter

import pytest

from bridge.jobs.declaring.loading import load_jobs
from tests.support.queue import RunningQueue
from tests.support.waiting import until
from tests.worker.helpers import JOBS, alive, all_succeed, logged, reaches, stopped_clock

OPENS_A_FILE = "data = open(__file__)\n"  # so that each process imports the module
STARTS_A_THREAD = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"
HANGS_LATER = """
from bridge import on_startup
@on_startup
def connect():
    if Path("connected").exists():
        wait_for("network")
    Path("connected").touch()
"""
SHIP = "from bridge import *\n@job({options})\ndef ship(order: int{more}):\n    return {result!r}\n"


def module(folder, name, options="", more="", result=None):
    (folder / f"{name}.py").write_text(SHIP.format(options=options, more=more, result=result))
    return str(folder / f"{name}.py")


def test_a_dead_process_is_replaced(queue, work):
    worker = work()
    first = reaches(queue, queue.add(kind="pid"), "succeeded")["result"]
    os.kill(first, signal.SIGTERM)
    assert reaches(queue, queue.add(kind="pid"), "succeeded")["result"] == first
    os.kill(first, signal.SIGKILL)
    until(lambda: "worker_died" in worker.stderr)
    assert reaches(queue, queue.add(kind="pid"), "succeeded")["attempt"] == 1
    assert worker.terminate() == 0


def test_no_process_outlives_a_killed_supervisor(sbridge, queue, work, trail):
    worker = work(processes=2, concurrency=1)
    queue.add(kind="with_subprocess")
    sleeper = sbridge.folder / "sleeper"
    pids = [until(lambda: sleeper.exists() and sleeper.read_text())]
    trail.started(queue.add(kind="regex" if sys.platform == "linux" else "plain"))
    worker.kill()
    until(lambda: not any(map(alive, [*pids, trail("start")[0].pid])))


@pytest.mark.parametrize(
    ("source", "cause"), [("import missing", "missing"), ("import os\nos._exit(3)", "exited with code 3")]
)
def test_a_module_that_does_not_load_stops_the_start(sbridge, work, source, cause):
    (sbridge.folder / "tasks.py").write_text(source)
    worker = work("tasks")
    assert worker.code == 1 and cause in worker.stderr.splitlines()[-1]


@pytest.mark.parametrize("broken", ["import missing", "from bridge import job\n@job\ndef other(): ..."])
def test_a_module_that_breaks_later_is_logged_and_tried_again(sbridge, queue, work, broken):
    source = f"{OPENS_A_FILE}import os\nfrom bridge import job\n@job\ndef pid(): return os.getpid()"
    (sbridge.folder / "tasks.py").write_text(source)
    worker = work("tasks")
    first = reaches(queue, queue.add(kind="pid"), "succeeded")["result"]
    (sbridge.folder / "tasks.py").write_text(broken)
    os.kill(first, signal.SIGKILL)
    until(lambda: "worker_cannot_start" in worker.stderr)
    job_id = queue.add(kind="pid", max_attempts=1)
    (sbridge.folder / "tasks.py").write_text(source)
    assert not reaches(queue, job_id, "succeeded")["suspect"]


def test_if_the_module_can_be_loaded_only_once_its_jobs_share_that_process(sbridge, queue, work, trail):
    (sbridge.folder / "once.py").write_text(f"lock = open('loaded', 'x')\n{JOBS.read_text()}")
    worker = work("once")
    trail.started(queue.add(kind="plain"))
    assert reaches(queue, queue.add(kind="pid", timeout=60), "succeeded")["result"] == trail("start")[0].pid
    assert "FileExistsError" in worker.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(
    ("preamble", "imports"),
    [
        ("", 1),
        ("log = open('log', 'a')\n", 1),
        (OPENS_A_FILE, 3),
        (STARTS_A_THREAD, 3),
        ("import random\ndice = random.Random()\n", 3),
    ],
)
def test_processes_are_forks_unless_the_import_has_left_what_they_cannot_share(
    sbridge, queue, work, trail, preamble, imports
):
    (sbridge.folder / "tasks.py").write_text(preamble + JOBS.read_text())
    jobs, worker = (
        [queue.add(kind="imported_by", args={"gate": "gate"}, timeout=600) for _ in range(3)],
        work("tasks"),
    )
    trail.started(*jobs)
    trail.open()
    assert len({note.pid for note in trail("start")}) == 3
    importers = {job["result"] for job in all_succeed(queue, jobs)}
    assert (len(importers), worker.terminate()) == (imports, 0)
    assert not any(map(alive, importers)) and len(logged(worker, "module_not_forked")) == (imports > 1)


def test_the_worker_goes_on_when_its_fork_server_is_killed(queue, work, trail):
    job_id, worker = queue.add(kind="plain", max_attempts=1), work()
    trail.started(job_id)
    os.kill(reaches(queue, queue.add(kind="imported_by"), "succeeded")["result"], signal.SIGKILL)
    until(lambda: trail.attempts(job_id) == [2])
    until(lambda: not alive(trail("start")[0].pid))
    trail.open()
    reaches(queue, job_id, "succeeded")
    assert worker.terminate() == 0


def test_a_hook_that_hangs_in_a_later_process_is_logged_and_holds_no_job(sbridge, queue, work, trail):
    (sbridge.folder / "tasks.py").write_text(JOBS.read_text() + HANGS_LATER)
    worker = work("tasks", slow_start=0.2)
    trail.started(queue.add(kind="plain"))
    all_succeed(queue, [queue.add(kind="pid", timeout=600) for _ in range(3)])
    assert "startup hook had not returned" in logged(worker, "worker_cannot_start")[0]["cause"]
    trail.open("network")
    first = trail("start")[0].pid
    until(lambda: reaches(queue, queue.add(kind="pid", timeout=600), "succeeded")["result"] != first)


def test_a_process_is_replaced_after_its_jobs_without_interrupting_one(queue, work, trail):
    long, short = queue.add(kind="plain"), [queue.add(kind="pid") for _ in range(8)]
    work(limits={"max_jobs": 3})
    trail.started(long)
    first, pids = trail("start")[0].pid, Counter(job["result"] for job in all_succeed(queue, short))
    assert (pids[first], sorted(pids.values()), alive(first)) == (2, [2, 3, 3], True)
    trail.open()
    assert reaches(queue, long, "succeeded")["attempt"] == 1
    until(lambda: not alive(first))


def test_a_process_that_has_held_too_much_memory_is_replaced(queue, work):
    work(limits={"max_memory_mb": 400})
    pids = [
        reaches(queue, queue.add(kind="hoard", args={"megabytes": n}), "succeeded")["result"]
        for n in (1, 400, 1)
    ]
    assert pids[0] == pids[1] != pids[2]
    until(lambda: not alive(pids[0]))


def test_a_bad_token_stops_the_start_and_is_not_shown(tmp_path, sbridge):
    with RunningQueue(f"sqlite:///{tmp_path}/locked.db", QUEUE_SUBMIT_TOKENS="hunter2") as locked:
        worker = sbridge.run("work", "--jobs", JOBS, QUEUE_URL=locked.url, QUEUE_TOKEN="hunter2", code=1)
    assert worker.stderr.splitlines()[-1].endswith("QUEUE_WORKER_TOKENS; check QUEUE_TOKEN")
    assert "hunter2" not in worker.stderr


@pytest.mark.parametrize("option", ["concurrency=Concurrency()", "rate_limit=RateLimit(limit=1)"])
def test_a_policy_that_the_queue_does_not_know_stops_the_start(tmp_path, sbridge, queue, work, option):
    jobs = module(sbridge.folder, "limited", option)
    without = load_jobs(module(tmp_path, f"without_{option[:4]}"))
    with RunningQueue(f"sqlite:///{tmp_path}/other.db", jobs=without) as outdated:
        for url in (queue.url, outdated.url):
            worker = work(jobs, url=url)
            assert worker.code == 1
            error = worker.stderr.splitlines()[-1]
            assert f"job ship declares {option.partition('=')[0]}" in error and "--jobs" in error


def test_other_options_that_the_queue_does_not_know_are_logged(sbridge, queue, work):
    worker = work(module(sbridge.folder, "retried", "max_attempts=2"))
    reaches(queue, queue.add(kind="ship", args={"order": 1}), "succeeded")
    assert '{"ship": ["max_attempts"]}' in worker.stderr


@stopped_clock
def test_a_new_argument_waits_uncharged_for_a_worker_that_takes_it(tmp_path, sbridge, clock, work):
    new = module(sbridge.folder, "with_express", more=", express: bool = False", result="new")
    with RunningQueue(f"sqlite:///{tmp_path}/other.db", jobs=load_jobs(new), clock=clock) as queue:
        old = work(module(sbridge.folder, "before_express", result="old"), url=queue.url)
        job_id = queue.add(kind="ship", args={"order": 1, "express": True}, max_attempts=1)
        assert "args.express" in reaches(queue, job_id, "scheduled")["error"]
        queue.advance(60)
        assert reaches(queue, job_id, "scheduled")["attempt"] == 2
        assert reaches(queue, queue.add(kind="ship", args={"order": 2}), "succeeded")["result"] == "old"
        old.terminate()
        assert len(logged(old, "job_arguments_unfit")) == 1
        queue.advance(60)
        work(new, url=queue.url)
        assert reaches(queue, job_id, "succeeded")["result"] == "new"
