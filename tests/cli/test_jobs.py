import json

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from bridge import BridgeError
from bridge.cli.main import app
from bridge.up_file import UP_FILE
from tests.support.queue import Clock, RunningQueue, ids, ticket


@pytest.fixture
def queue(tmp_path, monkeypatch):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", clock=Clock()) as running:
        monkeypatch.setenv("QUEUE_URL", running.url)
        yield running


def jobs(*arguments):
    with capture_logs():  # or the queue in this process would log into the command's output
        result = CliRunner().invoke(app, ["jobs", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_list_filters_and_says_when_there_is_more(queue):
    assert jobs("list").stdout == "No jobs match.\n"
    first, second, other = queue.add(), queue.add(), queue.add(kind="other", delay=5)
    assert ids(json.loads(jobs("list", "--kind", "task", "--json").stdout)["jobs"]) == [second, first]
    _, row = jobs("list", "--status", "scheduled").stdout.splitlines()
    assert row.split()[:5] == [other, "other", "default", "scheduled", "0"]
    assert "raise --limit" in jobs("list", "--limit", "2").stderr
    assert jobs("list", "--limit", "3").stderr == ""


def test_users_text_is_shown_as_text(queue):
    job_id = queue.add(kind="[red]:smile:[/]", args={"a": "\x9b2J"})
    queue.fail(queue.take(), error="\x1b[2J\nline", retry=False)
    for shown in (jobs("list").stdout, jobs("show", job_id).stdout):
        assert "[red]:smile:[/]" in shown
        assert r"\x1b[2J\nline" in shown
        assert shown.replace("\n", "").isprintable()
    assert json.loads(jobs("show", job_id, "--json").stdout)["error"] == "\x1b[2J\nline"


def test_cancel_and_retry(queue):
    job_id = queue.add()
    assert jobs("cancel", job_id).stdout == f"Job {job_id} is cancelled.\n"
    assert json.loads(jobs("retry", job_id, "--json").stdout)["status"] == "ready"
    with pytest.raises(BridgeError, match="ready cannot be retried"):
        jobs("retry", job_id)
    queue.take()
    assert "being stopped" in jobs("cancel", job_id).stdout


def test_retry_and_cancel_take_the_filters_of_list_and_never_act_by_accident(queue):
    *hot, cold = ids(queue.bulk([{"concurrency": {"key": key}} for key in ("hot", "hot", "hot", "cold")]))
    assert (
        ids(json.loads(jobs("list", "--key", "hot", "--status", "pending", "--json").stdout)["jobs"])
        == hot[::-1]
    )
    for arguments, cause in (
        (["--yes"], "give either"),
        ([cold, "--key", "hot", "--yes"], "give either"),
        (["--kind", "", "--yes"], "kind"),
        (["--all"], "Cancel 2 blocked, 2 ready job.*pass --yes"),
    ):
        with pytest.raises(BridgeError, match=cause):
            jobs("cancel", *arguments)

    queue.fail(queue.take(), retry=False)
    queue.claim()
    cancelled = jobs("cancel", "--key", "hot", "--yes").stdout
    assert cancelled == "Cancelled 1 job(s).\nThe cancel is waiting for 1 running job(s) to stop.\n"
    retried = jobs("retry", "--kind", "task", "--yes")
    assert retried.stdout == "Retried 1 job(s).\n" and "leaves out 1 cancelled" in retried.stderr
    assert queue.statuses([*hot, cold]) == ["blocked", "running", "cancelled", "running"]
    assert json.loads(jobs("retry", "--status", "cancelled", "-y", "--json").stdout)["jobs"] == {
        "cancelled": 1
    }
    assert jobs("retry", "--all").stdout == "Retried 0 job(s).\n"


def test_a_job_shows_each_attempts_traceback_and_its_progress(queue):
    job_id = queue.add(retry_delay=0)
    for kind in ("KeyError", "OSError"):
        queue.fail(queue.take(), error="'price'", error_type=kind, traceback=f"Traceback:\n  \x1b[2J{kind}")
    assert "OSError: 'price'" in jobs("list").stdout
    queue.work(progress=[ticket(queue.take(), fraction=0.4, note="copying")])
    assert "40% copying" in jobs("list").stdout
    shown = jobs("show", job_id).stdout
    assert "40% copying" in shown
    assert "Attempt 1 failed on test: KeyError: 'price'\n  Traceback:\n    \\x1b[2JKeyError\n" in shown
    assert len(json.loads(jobs("show", job_id, "--json").stdout)["failed_attempts"]) == 2


def test_workers_are_listed_with_what_they_take_and_when_they_last_called(queue):
    assert "No worker" in jobs("workers").stdout
    queue.add()
    queue.take(worker="w1", kinds=["task"], lease=600)
    queue.run(queue.service.timer.note_workers())
    queue.advance(300)
    _, row = jobs("workers").stdout.splitlines()
    assert row.split() == ["w1", "task", "all", "1", "2027-01-15", "08:00:00+00:00", "False"]


def test_a_queue_is_paused_resumed_and_cleared_only_when_confirmed(queue):
    queue.add(queue="mail")
    jobs("queue", "pause", "mail")
    assert queue.claim() == []
    assert jobs("stats").stdout.splitlines()[1].split()[:5] == ["mail", "True", "0", "0", "1"]
    jobs("queue", "resume", "mail")
    assert json.loads(jobs("stats", "--json").stdout)["paused"] == []
    with pytest.raises(BridgeError, match="pass --yes"):
        jobs("queue", "clear", "mail")
    assert json.loads(jobs("queue", "clear", "mail", "--yes", "--json").stdout)["cancelled"] == 1


def test_pausing_a_mistyped_queue_does_not_pass_in_silence(queue):
    queue.add(queue="mail")
    assert "holds no jobs" in jobs("queue", "pause", "mial").stderr
    assert jobs("queue", "pause", "mail").stderr == ""


def test_an_error_is_one_line_and_a_failing_exit(queue, sbridge):
    failed = sbridge.run("jobs", "show", "nothing", code=1, QUEUE_URL=queue.url)
    assert failed.stderr == "error: the queue answered 404: no such job\n"


def test_the_queue_of_a_running_up_is_found_on_any_port(queue, tmp_path, monkeypatch):
    job_id = queue.add()
    monkeypatch.chdir(tmp_path)
    UP_FILE.parent.mkdir(exist_ok=True)
    UP_FILE.write_text(json.dumps({"BRIDGE_TARGET_URL": f"{queue.url}/other/v1/jobs"}))
    assert job_id in jobs("list").stdout  # QUEUE_URL comes first
    UP_FILE.write_text(json.dumps({"BRIDGE_TARGET_URL": f"{queue.url}/v1/jobs"}))
    monkeypatch.delenv("QUEUE_URL")
    assert job_id in jobs("list").stdout


def test_jobs_are_listed_and_cancelled_by_tenant(queue):
    own, other = queue.add(tenant="north"), queue.add(tenant="south")
    assert ids(json.loads(jobs("list", "--tenant", "north", "--json").stdout)["jobs"]) == [own]
    assert jobs("cancel", "--tenant", "north", "--yes").stdout == "Cancelled 1 job(s).\n"
    assert queue.statuses([own, other]) == ["cancelled", "ready"]
