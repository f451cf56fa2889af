"""The examples in the guides for job authors, run against a real queue and worker."""

import doctest
import inspect
import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from bridge.jobs.declaring.loading import load_jobs
from tests.docs.examples import DOCS, MATCHING, blocks, commands, matches, write_if_named
from tests.support.processes import BIN, require
from tests.support.queue import Clock, RunningQueue


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_files(page):
    """Gives the page's jobs."""
    for language, text in blocks(page):
        assert write_if_named(text) or language in ("pycon", "console", "sh", "mermaid"), f"never run: {text}"
    if not Path("tasks.py").exists():
        return None
    # Under another name, so that no later test finds it in place of its own `tasks`.
    return load_jobs(str(Path("tasks.py").rename("documented.py")))


def run_python(text, names):
    example = doctest.DocTestParser().get_doctest(text, names, "example", None, 0)
    assert not doctest.DocTestRunner(optionflags=MATCHING).run(example, clear_globs=False).failed
    names.update(example.globs)


def run_console(text):
    for command, shown in commands(text):
        printed = subprocess.check_output(["bash", "-o", "pipefail", "-c", command], text=True)
        assert matches(shown, printed), printed


@pytest.mark.parametrize(
    "page",
    [
        "guides/write-jobs.md",
        "guides/add-hooks-and-logging.md",
        "guides/limit-jobs.md",
        "guides/share-among-tenants.md",
        "guides/keep-jobs-in-order.md",
        "guides/run-batches.md",
        "guides/run-workers.md",
        "reference/http-api.md",
    ],
)
def test_the_examples_print_what_they_show(page, tmp_path, monkeypatch, sbridge):
    if "$ curl" in (DOCS / page).read_text():
        require("curl")
        require("jq")
    jobs, names = write_files(page), {}
    with ExitStack() as stack:
        stack.enter_context(capture_logs())  # or they would count as an example's output
        queue = RunningQueue(f"sqlite:///{tmp_path}/queue.db", jobs=jobs, QUEUE_ADMIN_TOKENS="sesame")
        stack.enter_context(queue)
        monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)
        monkeypatch.setenv("QUEUE_URL", queue.url)
        monkeypatch.setenv("QUEUE_TOKEN", "sesame")
        if jobs:
            monkeypatch.setitem(sys.modules, "tasks", inspect.getmodule(next(iter(jobs.values())).function))
            sbridge.start(
                "work", "--jobs", tmp_path / "documented.py", QUEUE_URL=queue.url, QUEUE_TOKEN="sesame"
            )
        for language, text in blocks(page):
            if language == "pycon":
                run_python(text, names)
            elif language == "console":
                run_console(text)


@pytest.mark.parametrize(
    ("start", "run"),
    [
        ("2027-03-28T01:00+01:00", "2027-03-28T03:00+02:00"),
        ("2027-10-31T01:00+02:00", "2027-10-31T02:30+02:00"),
    ],
)
def test_the_recurring_examples_run_as_described_when_the_clocks_change(start, run, tmp_path):
    clock = Clock(datetime.fromisoformat(start).timestamp())
    with RunningQueue(
        f"sqlite:///{tmp_path}/queue.db", jobs=write_files("guides/schedule-jobs.md"), clock=clock
    ) as queue:
        for _ in range(8):
            queue.advance(1800)
        [report] = queue.jobs(kind="nightly_report")
        assert datetime.fromisoformat(report["created_at"]) == datetime.fromisoformat(run)
        assert [each["status"] for each in queue.jobs(kind="sync_prices")] == ["ready"] + ["discarded"] * 7
        assert len(queue.jobs(kind="remove_old_carts")) == 4


@pytest.mark.parametrize(
    ("page", "file"), [("guides/use-with-celery.md", "shop.py"), ("design/local-bus.md", "example.py")]
)
def test_the_example_program_runs(page, file, sbridge):
    for _, text in blocks(page):
        write_if_named(text, sbridge.folder)
    program = sbridge.spawn(sys.executable, file)
    assert program.code == 0, program.stderr
