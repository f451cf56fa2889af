"""The tutorial and the README's first example, followed as written."""

import os
import shlex

import pytest

from tests.docs.examples import blocks, commands, matches, write_if_named
from tests.support.processes import BIN, free_port, require
from tests.support.waiting import until


@pytest.fixture
def prints(sbridge):
    """Runs a shell command. One that only reads is repeated until the system has caught up."""
    require("jq")
    sbridge.settings = {"QUEUE_URL": f"http://127.0.0.1:{free_port()}", "PATH": f"{BIN}:{os.environ['PATH']}"}

    def run(command, shown):
        def as_shown():
            process = sbridge.spawn("bash", "-o", "pipefail", "-c", command)
            return process.code == 0 and matches(shown, process.stdout)

        reads = command.split()[1:3] in (["jobs", "list"], ["dlq", "list"]) or "trace" in command
        until(as_shown, lambda: f"{command} to print {shown}: {sbridge.processes[-1].stdout}", 40 * reads)

    return run


def start_up(sbridge, command):
    up = sbridge.start(*shlex.split(command)[1:])
    until(lambda: "SERVICEBUS_CONNECTION_STRING=" in up.stdout)


def test_the_tutorial_prints_what_it_shows(sbridge, prints):
    for language, text in blocks("tutorial.md"):
        write_if_named(text, sbridge.folder)
        if text.startswith("sbridge up"):
            start_up(sbridge, text)
        elif language == "console":
            for command, shown in commands(text):
                prints(command, shown)


def test_the_readmes_rule_makes_a_request_that_its_job_takes(sbridge, prints):
    for _, text in blocks("../README.md"):
        write_if_named(text, sbridge.folder)
    [send] = (
        line for _, text in blocks("../README.md") for line in text.splitlines() if "sbridge send" in line
    )
    check = send.replace("send", "routes check --routes routes.toml").partition(" --correlation-id")[0]
    call = "import json, sys, jobs; print(jobs.bill(jobs.Order(**json.load(sys.stdin)['args']['order'])))"
    prints(f'{check} | tail -1 | python -c "{call}"', "billed 10.5 for order 7\n")
