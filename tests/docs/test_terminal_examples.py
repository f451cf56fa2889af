"""The tutorial, the README's example and the operators' guides, followed in a terminal as written."""

import os
import re
import shlex

import pytest

from tests.docs.examples import blocks, commands, matches, write_if_named
from tests.support.processes import BIN, free_port, require
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def prints(sbridge):
    """Runs a shell command. One that only reads is repeated until the system has caught up."""
    require("jq")
    sbridge.settings = {"QUEUE_URL": f"http://127.0.0.1:{free_port()}", "PATH": f"{BIN}:{os.environ['PATH']}"}

    def run(command, shown):
        def as_shown():
            process = sbridge.spawn("bash", "-o", "pipefail", "-c", command)
            return process.code == 0 and matches(shown, process.stdout)

        reads = bool(re.match(r"sbridge (jobs list|dlq list|trace|status|doctor)", command))
        until(
            as_shown, lambda: f"{command} to print {shown}: {sbridge.processes[-1].stdout}", PATIENCE * reads
        )

    return run


def start_up(sbridge, command):
    up = sbridge.start(*shlex.split(command)[1:])
    until(lambda: "SERVICEBUS_CONNECTION_STRING=" in up.stdout)


def follow(page, sbridge, prints):
    for language, text in blocks(page):
        write_if_named(text, sbridge.folder)
        if text.startswith("sbridge up"):
            start_up(sbridge, text)
        elif language == "console":
            for command, shown in commands(text):
                prints(command, shown)


@pytest.mark.parametrize(
    "page", ["../tutorial", "write-rules", "add-routes", "split-messages", "publish-messages", "check-routes"]
)
def test_the_page_prints_what_it_shows(page, sbridge, prints):
    follow(f"guides/{page}.md", sbridge, prints)


def test_the_celery_guides_task_runs(sbridge, prints, redis_url):
    sbridge.settings["CELERY_BROKER_URL"] = redis_url
    follow("guides/send-to-celery.md", sbridge, prints)
    worker = sbridge.spawn(BIN / "celery", "-A", "shop", "worker", "-P", "solo", "--without-mingle")
    until(lambda: "charging order 7" in worker.stderr)


@pytest.mark.parametrize("page", ["submit-in-a-transaction", "check-routes"])
def test_the_guides_tests_pass(page, sbridge):
    for _, text in blocks(f"guides/{page}.md"):
        write_if_named(text, sbridge.folder)
    ran = sbridge.spawn(BIN / "pytest", "-q", "-Werror", "--disable-plugin-autoload")
    assert ran.code == 0, ran.stdout


def test_the_operators_guides_print_what_they_show(sbridge, prints):
    start_up(sbridge, "sbridge up")
    for guide in ("troubleshoot", "upgrade", "restore-a-database", "handle-dead-letters"):
        follow(f"guides/{guide}.md", sbridge, prints)


def test_the_targets_settings_are_valid(sbridge, prints):
    follow("guides/connect-a-target.md", sbridge, prints)
    (sbridge.folder / "routes.toml").write_text('[routes.jobs]\nqueue = "requests"')
    prints("sbridge routes check --routes routes.toml '{}' --property tenantId=north", "...{}\n")


def test_the_readmes_rule_makes_a_request_that_its_job_takes(sbridge, prints):
    for _, text in blocks("../README.md"):
        write_if_named(text, sbridge.folder)
    [send] = (
        line for _, text in blocks("../README.md") for line in text.splitlines() if "sbridge send" in line
    )
    check = send.replace("send", "routes check --routes routes.toml").partition(" --correlation-id")[0]
    call = "import json, sys, jobs; print(jobs.bill(jobs.Order(**json.load(sys.stdin)['args']['order'])))"
    prints(f'{check} | tail -1 | python -c "{call}"', "billed 10.5 for order 7\n")
