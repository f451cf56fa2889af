"""One attempt, run in the test's own process: hooks, outcomes and tracebacks."""

import asyncio
import contextlib
import contextvars
import functools
import json
import logging
import sys
import threading
from datetime import timedelta
from decimal import Decimal

import pytest

from bridge import BridgeError, PermanentError, RetryLater, around_job, current_job, on_shutdown, on_startup
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.wire import MAX_NOTE, MAX_TRACEBACK, Job
from bridge.jobs.work import Finished
from bridge.worker.execution.executor import JobExecutor
from bridge.worker.execution.job_to_run import JobToRun

TIME = "2030-01-01T00:00:00Z"
CLAIMED = {name: None for name, field in Job.model_fields.items() if field.is_required()} | {
    "job_id": "j1",
    "kind": "task",
    "queue": "default",
    "status": "running",
    "attempt": 1,
    "args": {},
    "calls": [],
    "priority": 0,
    "max_attempts": 5,
    "created_at": TIME,
    "run_at": TIME,
    "started_at": TIME,
}


def attempt(function, *hooks, on_progress=None):
    """What the queue would be told."""
    definition = JobDefinition(function, kind="task")
    executor = JobExecutor({"task": definition}, hooks, WorkerAccess(None, on_progress or print, None))
    job = JobToRun.read(json.dumps(CLAIMED).encode())

    async def run():
        if definition.is_async:
            return await executor.run_async(job)
        loop = asyncio.get_running_loop()
        return await asyncio.to_thread(
            executor.run, job, lambda c, *_: asyncio.run_coroutine_threadsafe(c, loop)
        )

    return Finished.model_validate_json(asyncio.run(run()).json)


def as_async(function):
    async def job():
        return function()

    return job


def under_plain_decorator(function):
    return lambda: as_async(function)()


def async_hook(hook):
    async def asynchronous(running):
        steps = hook(running)
        for _ in steps:
            await asyncio.sleep(0)
            try:
                yield
            except BaseException as error:
                with contextlib.suppress(StopIteration):
                    steps.throw(error)

    asynchronous.__name__ = hook.__name__
    return asynchronous


def plain(function):
    return function


def raising(error):
    def job():
        raise error

    return job


every_job = pytest.mark.parametrize("style", [plain, as_async, under_plain_decorator])
every_hook = pytest.mark.parametrize("hook_style", [plain, async_hook])


@every_job
def test_hooks_nest_in_order_and_pass_context_variables_inward(style):
    trail, tenant = [], contextvars.ContextVar("tenant", default="none")

    def named(name):
        def hook(running):
            token = tenant.set(f"{tenant.get()}/{name}")
            trail.append(f"{name} {running.job_id}")
            yield
            tenant.reset(token)
            trail.append(f"{name} done")

        return hook

    assert (
        attempt(style(lambda: tenant.get()), named("a"), async_hook(named("b")), named("c")).result
        == "none/a/b/c"
    )
    assert trail == ["a j1", "b j1", "c j1", "c done", "b done", "a done"]


def test_a_plain_hook_shares_a_plain_jobs_thread_and_an_async_one_keeps_to_one_task():
    threads, tasks = [], []

    def in_thread(_):
        threads.append(threading.get_ident())
        yield

    async def on_loop(_):
        tasks.append(asyncio.current_task())
        yield
        tasks.append(asyncio.current_task())

    assert [attempt(lambda: threading.get_ident(), on_loop, in_thread).result] == threads
    assert tasks[0] is tasks[1] and threads != [threading.get_ident()]


@every_job
@every_hook
def test_a_hook_can_replace_an_exception_but_not_hide_it(style, hook_style):
    seen = []

    def swallow(_):
        try:
            yield
        except ValueError as error:
            seen.append(str(error))

    def replace(_):
        try:
            yield
        except ValueError as error:
            raise RetryLater(5) from error

    failed = attempt(style(raising(ValueError("no"))), hook_style(swallow), hook_style(swallow))
    assert (failed.ok, failed.error, seen) == (False, "no", ["no", "no"])
    assert "bridge/worker" not in failed.traceback and "contextlib.py" not in failed.traceback
    assert attempt(style(raising(ValueError())), hook_style(replace)).retry_after == 5


@every_job
@every_hook
def test_a_hook_that_is_wrong_fails_the_attempt_by_name(style, hook_style):
    calls = []

    def never(_):
        yield from ()

    def twice(_):
        yield
        yield

    def broken(_):
        yield from raising(OSError("no pool"))()

    job = style(lambda: calls.append(1))
    assert "never ended without a yield" in attempt(job, hook_style(never)).error
    assert (attempt(job, hook_style(broken)).error, calls) == ("no pool", [])
    assert "twice yielded twice" in attempt(job, hook_style(twice)).error


@every_job
@every_hook
def test_a_hook_sees_an_exit_with_0_as_a_success(style, hook_style):
    committed = []

    def commit(_):
        yield
        committed.append(True)

    assert attempt(style(lambda: sys.exit(0)), hook_style(commit)).ok and committed


@pytest.mark.parametrize(
    ("decorator", "hook", "words"),
    [
        (around_job, lambda running: None, "one `yield`"),
        (around_job, contextlib.contextmanager(lambda running: (yield)), "without @contextmanager"),
        (around_job, lambda: (yield), "one argument"),
        (on_startup, lambda: (yield), "cannot yield"),
        (on_shutdown, lambda app: None, "no arguments"),
    ],
)
def test_a_function_that_cannot_be_that_hook_is_refused(decorator, hook, words):
    with pytest.raises(BridgeError, match=words):
        decorator(hook)


@pytest.mark.parametrize("wait", [90, 90.0, Decimal(90), timedelta(minutes=1.5)])
def test_retry_later_is_no_error(wait, caplog):
    later = attempt(raising(RetryLater(wait)))
    assert (later.retry_after, later.error, later.traceback, caplog.records) == (90, None, None, [])


@pytest.mark.parametrize("wait", ["30", None, True, -1, timedelta(-1), float("nan"), float("inf"), 1e12])
def test_retry_later_names_a_bad_wait(wait):
    with pytest.raises((TypeError, ValueError), match="RetryLater takes"):
        RetryLater(wait)


def test_a_group_means_what_all_of_its_members_mean():
    def group(*errors):
        return attempt(raising(ExceptionGroup("tasks", [ExceptionGroup("inner", errors)])))

    assert group(RetryLater(1), RetryLater(7)).retry_after == 7
    permanent = group(PermanentError("no such shop"))
    assert (permanent.error, permanent.retry) == ("no such shop", False)
    mixed = group(RetryLater(1), PermanentError(), KeyError())
    assert (mixed.retry_after, mixed.retry, mixed.error_type) == (None, True, "ExceptionGroup")


def test_a_traceback_has_causes_and_groups_and_the_log_has_none_of_their_texts(caplog):
    card = "-".join(["4111"] * 4)

    async def charge():
        try:
            return {}[card]
        except KeyError as error:
            raise RuntimeError(f"cannot bill {card}") from error

    async def bill():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(charge())

    text = attempt(bill).traceback
    assert f"KeyError: '{card}'" in text and f"RuntimeError: cannot bill {card}" in text
    assert text.splitlines()[1].endswith("in bill") and "bridge/worker" not in text
    assert "KeyError" in caplog.text and "in charge" in caplog.text and card not in caplog.text


def test_a_long_traceback_keeps_both_ends():
    error = ValueError("half \ud800" + "x" * 10**5 + "the end")
    error.__cause__, error.__context__ = KeyError("the start"), error
    text = attempt(raising(error)).traceback
    assert len(text) <= MAX_TRACEBACK
    assert text.startswith("KeyError: 'the start'") and "was cut" in text and text.endswith("the end\n")


def test_neither_an_odd_exception_nor_a_broken_log_handler_costs_the_report(monkeypatch):
    class Odd(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    broken = logging.Handler()  # its `emit` raises
    monkeypatch.setattr(logging.getLogger("bridge.worker"), "handlers", [broken])
    failed = attempt(raising(Odd("strange")))
    assert (failed.error, failed.error_type) == ("strange", "Odd") and "raise error" in failed.traceback


def test_progress_is_checked_and_its_note_is_cut():
    reported = []

    def report(*progress):
        def job():
            running = current_job()
            contextvars.Context().run(functools.partial(running.report_progress, *progress))

        return attempt(job, on_progress=lambda _, *each: reported.append(each)).error

    assert [report(0), report(1 + 1e-12, 7), report(Decimal("0.5"), "n" * 999)] == [None] * 3
    assert all("from 0 to 1" in report(bad) for bad in (40, -0.1, float("nan"), "0.5", None))
    assert reported == [(0, None), (1, "7"), (0.5, "n" * MAX_NOTE)]


def test_only_a_callback_has_batch_results():
    assert "callback of a batch" in attempt(lambda: current_job().batch_results()).error
