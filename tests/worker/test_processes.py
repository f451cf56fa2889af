"""How the supervisor and its child processes start and end."""

import os
import signal
import sys

import pytest

from bridge.jobs.declaring.loading import load_jobs
from tests.support.queue import RunningQueue
from tests.support.waiting import until
from tests.worker.helpers import JOBS, alive, reaches, stopped_clock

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
    source = "import os\nfrom bridge import job\n@job\ndef pid(): return os.getpid()"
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
    (sbridge.folder / "once.py").write_text(f"open('loaded', 'x')\n{JOBS.read_text()}")
    worker = work("once")
    trail.started(queue.add(kind="plain"))
    assert reaches(queue, queue.add(kind="pid", timeout=60), "succeeded")["result"] == trail("start")[0].pid
    assert "FileExistsError" in worker.stderr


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
        queue.advance(60)
        work(new, url=queue.url)
        assert reaches(queue, job_id, "succeeded")["result"] == "new"
