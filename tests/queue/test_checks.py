"""The user's code that runs at a submit can be stopped, and holds up no other submit."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from bridge import Concurrency
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.loading import load_jobs
from bridge.processes.launcher import Process
from bridge.queue.timings import Timings
from tests.queue import checked_jobs
from tests.support.queue import Clock, ids, ticket
from tests.support.waiting import until
from tests.worker.helpers import alive

ENDLESS = "a" * 60 + " Jr."
SOURCE = Path(checked_jobs.__file__)


def welcome(name):
    return {"kind": "welcome", "args": {"user": {"name": name}}}


@pytest.fixture
def begun(tmp_path, monkeypatch):
    """The processes that have begun a check."""
    (folder := tmp_path / "begun").mkdir()
    monkeypatch.setenv("CHECKS_BEGUN", str(folder))
    return lambda: [each.name for each in folder.iterdir()]


@pytest.fixture
def checking(start, tmp_path):
    def begin(seconds, preamble=""):
        (source := tmp_path / "checked.py").write_text(preamble + SOURCE.read_text())
        jobs = load_jobs(str(SOURCE))
        return start(jobs=jobs, source=str(source), clock=Clock(), timings=Timings(check=seconds))

    return begin


@pytest.mark.parametrize("preamble", ["", "log = open(__file__)\n"], ids=["forked", "imported"])
def test_others_are_answered_while_checks_hang_and_no_process_outlives_the_queue(checking, begun, preamble):
    queue = checking(600, preamble)
    with ThreadPoolExecutor() as pool:
        hanging = [pool.submit(queue.request, "POST", "/v1/jobs", welcome(ENDLESS)) for _ in range(3)]
        until(lambda: len(begun()) == 3)
        stuck = begun()
        assert queue.job(queue.add(**welcome("Ada")))["tenant"] == "Ada"
        assert queue.add(kind="plain") and not any(each.done() for each in hanging)
        subprocess.run(["kill", "-9", *stuck], check=True)
        assert [each.result().status_code for each in hanging] == [500] * 3
    queue.close()
    until(lambda: not any(map(alive, begun())))


@pytest.mark.parametrize("bad", [welcome(ENDLESS), {"kind": "export", "args": {"shop": ENDLESS}}])
def test_only_the_call_that_takes_too_long_is_refused(checking, begun, monkeypatch, bad):
    monkeypatch.setattr(Process, "seconds_without_a_core", lambda _: 0)  # or a busy machine would spare it
    queue = checking(2)
    shop = {"kind": "export", "args": {"shop": "North"}}
    first, refused, invalid, died, *last = queue.bulk(
        [welcome("Ada"), bad, welcome("!"), welcome("exit"), shop, shop]
    )
    assert [each["code"] for each in (first, refused, invalid, died)] == [202, 422, 422, 500]
    assert bad["kind"] in refused["detail"] and "args.user.name" in invalid["detail"]
    assert [each["status"] for each in last] == ["ready", "blocked"] and len(queue.jobs(key="north")) == 2
    until(lambda: sum(map(alive, begun())) <= 1)


def test_a_bulk_with_many_bad_calls_is_answered_in_time_and_the_rest_may_come_again(checking):
    *bad, unchecked, plain = checking(0.4).bulk([welcome(ENDLESS)] * 6 + [welcome("Ada"), {"kind": "plain"}])
    assert {each["code"] for each in bad} <= {422, 429} and (unchecked["code"], plain["code"]) == (429, 202)


def test_a_check_that_gets_no_core_is_not_blamed(checking, monkeypatch):
    monkeypatch.setattr(Process, "seconds_without_a_core", lambda _: time.monotonic())
    assert checking(0.2).submit(code=429, **welcome(ENDLESS))


def test_a_batch_is_checked_whole(checking):
    queue = checking(600)
    refused = queue.expect(422, "POST", "/v1/batches", {"jobs": [welcome("Ada")], "on_finish": welcome("!")})
    assert refused["detail"].startswith("on_finish.args.user.name") and queue.jobs() == []
    queue.expect(202, "POST", "/v1/batches", {"jobs": [welcome("Ada")], "on_finish": welcome("Bo")})
    assert [queue.run_next()["tenant"] for _ in range(2)] == ["Ada", "Bo"]


def test_a_stored_job_cannot_hang_the_start_or_a_workers_report(start, checking, monkeypatch):
    with start() as unchecked:
        bad, *good = (unchecked.add(kind="export", args={"shop": shop}) for shop in (ENDLESS, "a", "A"))
    monkeypatch.setattr(Process, "seconds_without_a_core", lambda _: 0)  # or a busy machine would spare it
    queue = checking(2)
    assert queue.statuses([bad, *good]) == ["ready", "ready", "blocked"]
    claimed = queue.claim()
    queue.work(finished=[ticket(job, ok=False, retry=False, unfit=True) for job in claimed])
    assert [len(queue.read(f"/v1/jobs/{each}/attempts")["attempts"]) for each in ids(claimed)] == [1, 0]


def test_a_module_that_loads_only_once_is_checked_in_the_service(checking):
    queue = checking(600, "raise OSError('the port is in use')\n")
    assert queue.job(queue.add(**welcome("Ada")))["tenant"] == "Ada"


class Size(Enum):
    SMALL = 1


class Order(BaseModel):
    id: Annotated[str, Field(pattern=r"(\w+\s?)+")]
    lines: list[Decimal] = Field(default_factory=list)
    on: date | Size | None = None

    @property
    def region(self): ...


class WithPostInit(BaseModel):
    def model_post_init(self, _): ...


@dataclass
class Line:
    def __post_init__(self): ...


@pytest.mark.parametrize(
    ("annotation", "key", "checked_apart"),
    [
        (Order, "{value.id}", False),
        (dict[str, list[int]], "{value[a]}", False),
        (Order, "{value.region}", True),
        (int, lambda value: value, True),
        (list[checked_jobs.User | None], "", True),
        (Annotated[int, AfterValidator(abs)], "", True),
        (Annotated[str, Field(pattern=re.compile("a"))], "", True),
        (WithPostInit, "", True),
        (Line, "", True),
    ],
)
def test_only_kinds_with_code_of_the_users_are_checked_apart(annotation, key, checked_apart):
    def task(value: annotation): ...

    assert JobDefinition(task, kind="task", concurrency=Concurrency(key=key)).runs_users_code is checked_apart
