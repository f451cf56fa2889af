"""`InProcessQueue`, as a user's tests use it."""

import asyncio
import json
import signal
import sys
import threading
import types
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import respx

from bridge import AsyncClient, BridgeError, Client, QueueError, around_job, job, on_shutdown, on_startup
from bridge.testing import InProcessQueue, RunLimitReached
from tests.support.waiting import until
from tests.testing import jobs


@pytest.fixture
def queue():
    with InProcessQueue(jobs, limit=12) as queue:
        yield queue


@pytest.fixture
def counts_from_the_hang(monkeypatch):
    """On a slow machine, a short timeout could pass before its job has reached the place where it hangs."""

    class Timer(threading.Timer):
        def run(self):
            until(lambda: jobs.hanging.is_set() or self.finished.is_set())
            super().run()

    jobs.hanging.clear()
    monkeypatch.setattr(threading, "Timer", Timer)


def results(attempts):
    return [each.job.result for each in attempts]


def test_jobs_are_validated_and_run_when_they_are_due(queue):
    with pytest.raises(QueueError, match=r"422: args\.a"):
        queue.client.submit("add", {"a": "x"})
    start = queue.now
    queue.client.submit(jobs.add.call(1, 2))
    queue.client.submit(jobs.add.call(4), delay=0.3)
    assert results(queue.run_until_idle()) == [3] and queue.now == start
    assert [results(queue.advance(0.1)) for _ in range(3)] == [[], [], [4]]
    queue.advance(timedelta(days=30))
    assert len(list(queue.client.jobs(status="succeeded"))) == 2


@pytest.mark.parametrize("function", [jobs.bill, jobs.bill_async])
def test_a_failure_raises_the_real_exception_and_a_patch_mends_the_retry(queue, function, monkeypatch):
    submitted = queue.client.submit(function.call("tea"))
    with pytest.raises(KeyError, match="tea") as raised:
        queue.run_until_idle()
    assert raised.traceback[-1].name == "price_of" and queue.attempts[0].exception is raised.value
    monkeypatch.setattr(jobs, "price_of", len)
    queue.run_until_done()
    assert queue.client.get(submitted.job_id).result == 3


def test_failures_without_an_exception_and_those_meant_for_the_test_are_raised(queue, monkeypatch):
    monkeypatch.setattr(jobs, "price_of", lambda _: object())
    queue.client.submit(jobs.bill.call("tea"))
    with pytest.raises(BridgeError, match="job bill: the result is not JSON"):
        queue.run_until_idle()
    monkeypatch.setattr(jobs, "price_of", lambda _: json.loads("[" * 150 + "]" * 150))
    queue.client.submit(jobs.bill.call("tea"))
    with pytest.raises(BridgeError, match=r"job bill: .*100"):
        queue.run_until_idle()
    monkeypatch.setattr(jobs, "price_of", pytest.fail)
    queue.client.submit(jobs.bill_async.call("tea"))
    with pytest.raises(pytest.fail.Exception):
        queue.run_until_idle(raise_errors=False)


@pytest.mark.parametrize("function", [jobs.hangs, jobs.hangs_async, jobs.waits_for_one_that_hangs])
@pytest.mark.usefixtures("counts_from_the_hang")
def test_a_job_that_hangs_is_stopped_at_its_timeout(queue, function):
    handler = signal.getsignal(signal.SIGURG)
    hung = queue.client.submit(function, timeout=0.2, max_attempts=1)
    with pytest.raises(TimeoutError, match=r"after its timeout of 0\.2 s"):
        queue.run_until_idle()
    after = queue.client.get(hung.job_id)
    assert after.status == "failed" and after.error.startswith("timed out")
    assert f"in {function.__name__}" in after.traceback and signal.getsignal(signal.SIGURG) == handler
    queue.client.submit(jobs.add.call(1), timeout=600)
    assert results(queue.run_until_idle()) == [1]


@pytest.mark.usefixtures("counts_from_the_hang")
def test_a_timeout_cancels_an_async_function_under_a_plain_decorator():
    ended = threading.Event()

    async def hang():
        try:
            jobs.hanging.set()
            await asyncio.Event().wait()
        finally:
            ended.set()

    decorated = job(lambda: hang(), kind="decorated", timeout=0.2)
    with InProcessQueue(decorated) as queue:
        queue.client.submit(decorated)
        [attempt] = queue.run_until_idle(raise_errors=False)
        assert isinstance(attempt.exception, TimeoutError) and ended.wait(10)


@pytest.mark.parametrize(("timeouts", "status"), [(True, "scheduled"), (False, "succeeded")])
def test_time_on_the_tests_clock_counts_toward_a_timeout(timeouts, status, monkeypatch):
    with InProcessQueue(jobs, timeouts=timeouts) as queue:
        monkeypatch.setattr(jobs, "price_of", lambda _: queue.advance(601))
        queue.client.submit(jobs.bill.call("tea"), timeout=600)
        assert [each.job.status for each in queue.run_until_idle(raise_errors=False)] == [status]


def test_a_retried_parent_reports_progress_and_makes_one_child(queue):
    queue.client.submit(jobs.export.call("berlin"))
    ran = queue.run_until_done(raise_errors=False)
    assert [(each.job.kind, type(each.exception)) for each in ran] == [
        ("export", ConnectionError),
        ("add", type(None)),
        ("export", ConnectionError),
        ("export", type(None)),
    ]
    assert [each.fraction for each in ran[-1].progress] == [0.5, 1] and ran[-1].job.progress.fraction == 1


def test_debounce_and_rate_limits_follow_the_clock(queue):
    for n in range(3):
        queue.client.submit(jobs.reindex.call(n))
        assert queue.advance(9) == []
    assert results(queue.advance(1)) == [2]
    start = queue.now
    queue.client.submit_many([jobs.limited.call()] * 5)
    minutes = [(each.job.started_at - start).total_seconds() // 60 for each in queue.run_until_done()]
    assert minutes == [0, 0, 1, 1, 2]


def test_a_paused_queue_does_not_keep_a_run_going(queue):
    queue.client.pause_queue("limited")
    queue.client.submit_many([jobs.limited.call()] * 5)
    assert queue.run_until_idle() == queue.advance(3600) == queue.run_until_done() == []


def test_a_batch_calls_back_with_its_results(queue):
    batch = queue.client.create_batch([jobs.add.call(n) for n in range(4)], on_success=jobs.total.call())
    assert queue.client.wait_batch(batch.batch_id).status == "succeeded"
    assert results(queue.run_until_idle()) == [6]


@pytest.mark.parametrize("seconds", [0, 30])
def test_a_job_that_never_ends_stops_the_run(queue, seconds):
    queue.client.submit(jobs.again.call(seconds))
    with pytest.raises(RunLimitReached, match="13 of again"):
        queue.run_until_done()


def test_a_recurring_job_runs_only_while_the_clock_moves():
    @job(cron="0 * * * *")
    def hourly(): ...

    with InProcessQueue([hourly, jobs.add], start=datetime(2030, 1, 1, 0, 30, tzinfo=UTC), limit=9) as queue:
        assert queue.run_until_done() == []
        queue.client.submit(jobs.add.call(1), delay=7200)
        assert [each.job.kind for each in queue.run_until_done()] == ["hourly", "hourly", "add"]
        assert [each.job.started_at.hour for each in queue.advance(7200)] == [3, 4]
        queue.client.pause_queue("default")
        with pytest.raises(RunLimitReached, match="attempts: none"):
            queue.advance(timedelta(days=365))


def test_waiting_runs_jobs_on_the_tests_clock_even_inside_a_job(queue):
    client, start = queue.client, queue.now
    assert client.wait(client.submit(jobs.waits_for_several).job_id).result == [0, 1, 2]
    assert client.wait(client.submit(jobs.bill.call("tea")).job_id).status == "failed"
    assert client.wait(client.submit(jobs.waits_for_another).job_id).result == 7
    with pytest.raises(TimeoutError, match="still scheduled after 60 s"):
        client.wait(client.submit(jobs.add.call(1), delay=61).job_id)
    assert timedelta(seconds=3660) < queue.now - start < timedelta(seconds=3670)


def test_every_client_reaches_it_whatever_the_settings_say(monkeypatch):
    with respx.mock(assert_all_called=False) as network:
        network.get("http://127.0.0.1:0/price").respond(json=5)
        earlier = Client("http://127.0.0.1:1", "secret")
        monkeypatch.setenv("QUEUE_URL", "not an address")
        monkeypatch.setenv("QUEUE_ADMIN_TOKENS", "secret")
        Path(".env").write_text("QUEUE_DATABASE_URL=sqlite:///real.db\nunreadable line\n")
        with InProcessQueue("tests.testing.jobs") as queue:
            earlier.submit(jobs.add.call(1))
            with Client() as client:
                client.submit(jobs.fetch)
            asyncio.run(AsyncClient().submit(jobs.add.call(2)))
            assert results(queue.run_until_idle()) == [1, 5, 2]
        assert len(network.calls) == 1 and [each.name for each in Path().iterdir()] == [".env"]
        with pytest.raises(BridgeError, match="is closed"):
            queue.client.stats()
        own = network.get("http://127.0.0.1:1/v1/stats").respond(
            json={"jobs": {}, "queues": {}, "paused": []}
        )
        earlier.stats()
        assert own.called


def test_a_method_that_was_taken_from_a_client_earlier_reaches_it_too():
    wait = Client("http://127.0.0.1:1").wait
    with InProcessQueue(jobs) as queue:
        assert wait(queue.client.submit(jobs.add.call(1)).job_id, timeout=0).result == 1


def test_hooks_run_as_in_a_worker_and_plain_jobs_in_the_tests_thread():
    seen = []

    @on_startup
    async def connect():
        seen.append(id(asyncio.get_running_loop()))

    @around_job
    def choose_tenant(running):
        jobs.tenant.set(running.kind)
        yield

    on_shutdown(lambda: seen.append("closed"))
    with InProcessQueue(jobs) as queue:
        queue.client.submit_many([jobs.where.call(), jobs.which_loop.call()])
        assert results(queue.run_until_idle()) == [[threading.get_ident(), "where"], *seen, 1]
    with InProcessQueue(jobs, hooks=[choose_tenant]):
        assert seen[1:] == ["closed"] and jobs.tenant.get() is None


def test_a_failed_startup_hook_leaves_nothing_open():
    on_startup(lambda: 1 / 0)
    with pytest.raises(BridgeError, match="ZeroDivisionError"), InProcessQueue(jobs):
        pass
    with InProcessQueue(jobs, hooks=[]) as queue:
        assert queue.run_until_idle() == []


@pytest.mark.anyio
async def test_async_with_runs_async_jobs_on_the_tests_loop():
    async with InProcessQueue(jobs) as queue:
        await queue.async_client.submit(jobs.which_loop, delay=5)
        assert await queue.run_until_idle_async() == []
        assert results(await queue.advance_async(5)) == [id(asyncio.get_running_loop()), 1]
        await queue.async_client.submit(jobs.bill_async.call("tea"))
        with pytest.raises(KeyError):
            await queue.run_until_done_async()
        with pytest.raises(BridgeError, match="would block the event loop"):
            queue.run_until_idle()


@pytest.mark.anyio
async def test_an_async_test_can_use_a_plain_fixture(queue):
    await queue.async_client.submit_many([jobs.where.call(), jobs.which_loop.call()])
    assert [each.job.status for each in queue.run_until_idle()] == ["succeeded"] * 3


def test_a_module_brings_the_jobs_of_the_modules_that_it_imports(monkeypatch):
    app = types.ModuleType("app")
    app.price_of = jobs.price_of
    monkeypatch.setitem(sys.modules, "app", app)
    with InProcessQueue(app, any_kind=True) as queue:
        elsewhere = queue.client.submit("in_another_service")
        queue.client.submit("add", {"a": 1})
        assert results(queue.run_until_done()) == [1] and queue.client.get(elsewhere.job_id).status == "ready"


def test_jobs_can_be_named_by_their_file_as_on_the_command_line(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with InProcessQueue(jobs.__file__) as queue:
        queue.client.submit(jobs.add.call(1))
        assert results(queue.run_until_idle()) == [1]


def test_mistakes_are_named(queue):
    for mistake, words in [
        (lambda: InProcessQueue([jobs.price_of]), "price_of is not a job"),
        (lambda: InProcessQueue(threading), "threading declares no jobs"),
        (lambda: InProcessQueue(jobs, hooks=[jobs.price_of]), "price_of has no @on_startup"),
        (lambda: InProcessQueue(jobs, start=queue.now.replace(tzinfo=None)), "needs a time zone"),
        (InProcessQueue(jobs).run_until_idle, "is not open"),
        (InProcessQueue(jobs).__enter__, "another InProcessQueue is open"),
        (lambda: queue.advance(-1), "0 seconds or more"),
    ]:
        with pytest.raises(BridgeError, match=words):
            mistake()


def test_it_works_while_datetime_is_replaced_as_freezegun_does(queue, monkeypatch):
    monkeypatch.setattr("bridge.queue.storage.reading.datetime", type("Frozen", (datetime,), {}))
    queue.advance(0.125)
    batch = queue.client.create_batch([jobs.add.call(1)], on_success=jobs.total.call())
    assert queue.client.wait_batch(batch.batch_id).ended_at == queue.now


def test_an_open_batch_that_is_forgotten_expires(queue):
    batch = queue.client.create_batch(open=True, on_failure=jobs.add.call(1))
    assert results(queue.advance(timedelta(days=2))) == [1]
    assert queue.client.get_batch(batch.batch_id).reason.startswith("expired")


def test_an_idempotency_key_expires_on_the_tests_clock(queue):
    def submit_after(days):
        queue.advance(timedelta(days=days))
        return queue.client.submit(jobs.add.call(1), idempotency_key="k").job_id

    assert submit_after(0) == submit_after(29) != submit_after(2)
