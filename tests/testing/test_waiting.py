"""Steps and waits as a job's author meets them."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

from bridge import BridgeError, JobFailed, PermanentError, around_job, current_job, job
from bridge.jobs.declaring.hooks import declared_hooks
from bridge.testing import InProcessQueue, as_job


class Receipt(BaseModel):
    total: Decimal
    at: datetime


RECEIPT = Receipt(total=Decimal("10.50"), at=datetime(2030, 1, 1, tzinfo=UTC))
declined = set()


@job
def charge(order: int = 0) -> Receipt:
    if order in declined:
        raise PermanentError("no such card")
    return RECEIPT


@pytest.fixture
def run():
    """Runs a function as a job to its end, and gives the job. The queue stays open, as `run.queue`."""

    def run(function, any_kind=False, **options):
        parent = job(function, kind="parent", **options)
        run.queue = InProcessQueue([parent, charge], any_kind=any_kind).__enter__()
        run.job_id = run.queue.client.submit(parent.call()).job_id
        return run.on()

    def go_on():
        run.queue.run_until_done(raise_errors=False)
        return run.queue.client.get(run.job_id)

    run.on = go_on
    yield run
    run.queue.__exit__()
    declined.clear()


def test_every_run_gets_the_same_results_and_no_step_runs_twice(run):
    calls, seen = [], []

    def typed(n) -> "list[Receipt]":
        calls.append(n)
        return [RECEIPT]

    def parent():
        me = current_job()
        seen.append([me.step("a", typed, 1), me.step("a", typed, n=2), me.step("b", lambda: (1, RECEIPT.at))])
        me.sleep(timedelta(days=400))
        return me.result_of(charge.call()) == RECEIPT

    assert run(parent, max_attempts=1).result is True and calls == [1, 2]
    assert seen == [[[RECEIPT], [RECEIPT], [1, "2030-01-01T00:00:00Z"]]] * 3


def test_neither_except_nor_finally_acts_on_a_wait_and_hooks_see_a_return(run):
    log = []

    @around_job
    def transaction(running):
        yield
        log.append(f"commit {running.kind}")

    def parent():
        me = current_job()
        try:
            me.sleep(1)
        except Exception:
            log.append("caught")
        finally:
            me.submit(charge.call())
            me.step("clean up", log.append, "cleaned")

    try:
        assert run(parent).status == "succeeded"
    finally:
        declared_hooks.around.remove(transaction)
    assert log == ["commit parent", "cleaned", "commit parent", "commit charge"]


def test_a_wait_with_no_timeout_outlasts_run_until_done(run):
    def parent():
        return [current_job().wait_for("b", "a").data for _ in range(2)]

    assert str(run(parent).waits_for) == "the signal a or the signal b"
    began = run.queue.now
    run.queue.client.signal("b", RECEIPT.total)
    assert run.on().status == "scheduled"
    run.queue.client.signal("a", 2)
    assert run.on().result == ["10.50", 2] and run.queue.now == began


@pytest.mark.parametrize("together", ["gather", "group"])
def test_async_branches_go_as_far_as_they_can(run, together):
    log = []

    async def note(word) -> str:
        await asyncio.sleep(0)
        log.append(word)
        return word

    async def ask():
        await current_job().step_async("first", log.append, "in a thread")
        return await current_job().step_async("second", note, "asked")

    async def parent():
        me = current_job()
        branches = [me.wait_for_async("answer"), ask(), me.result_of_async(charge.call()), me.sleep_async(5)]
        if together == "gather":
            return len(await asyncio.gather(*branches))
        async with asyncio.TaskGroup() as group:
            return len([group.create_task(each) for each in branches])

    assert run(parent, max_attempts=1).waits_for.signals == ["answer"] and log == ["in a thread", "asked"]
    run.queue.client.signal("answer")
    assert run.on().result == 4 and len(log) == 2


def test_calls_inside_a_step_are_kept_apart_from_equal_ones_outside(run):
    def start():
        current_job().publish("out", {}, type="T")
        current_job().submit(charge.call())

    def parent():
        current_job().step("start", start)
        current_job().sleep(1)
        start()
        children = [current_job().submit(charge.call(n)) for n in (1, 2)]
        return sum(current_job().result_of(each).total for each in children)

    assert run(parent).result == "21.00"
    assert len(run.queue.published) == 2 and len(list(run.queue.client.jobs(kind=charge))) == 4
    assert {each.parent_id for each in run.queue.client.jobs(kind=charge)} == {run.job_id}


def test_a_retry_by_hand_looks_again_only_at_the_child_that_ended_the_job(run):
    def parent():
        try:
            current_job().result_of(charge.call(1))
        except JobFailed as failure:
            first = failure.job.error
        current_job().result_of(charge.call(2))
        return first

    declined.update([1, 2])
    failed = run(parent)
    assert (failed.error_type, failed.error) == ("JobFailed", "the job charge failed: no such card")
    declined.clear()
    for each in [*run.queue.client.jobs(status="failed")][::-1]:
        run.queue.client.retry(each.job_id)
    assert run.on().result == "no such card"


def wrong_type() -> int:
    return "text"


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda me: me.step("s", object), "step 's': its result, of the type object, is not JSON"),
        (lambda me: me.step("s", float, "nan"), "step 's': its result, of the type float, is not JSON"),
        (lambda me: me.step("s", lambda: "x" * 2**20), "step 's': its result is larger than 1 MiB"),
        (lambda me: me.step("s", lambda: "x" * 2**24), "step 's': it is larger than 16 MiB"),
        (lambda me: me.step("s", wrong_type), "step 's': its result does not fit"),
        (lambda me: me.step("s", lambda: [SecretStr("x")]), "step 's': its result holds a secret"),
        (lambda me: me.step("s", asyncio.sleep, 0), "step 's': its function is async"),
        (lambda me: me.step("s", me.sleep, 1), "sleep: it cannot be inside the step 's'"),
        (lambda me: me.step("", time.time), "step '': a name must be"),
        (lambda me: me.wait_for(), "wait_for(): it takes from 1 to 100 names"),
        (lambda me: me.wait_for(["a"]), "wait_for(<list>): a name must be"),
        (lambda me: me.wait_for("a\ud800"), "a name must be"),
        (lambda me: me.wait_for("a", timeout="1h"), "wait_for('a'): its timeout takes a number"),
        (lambda me: me.sleep(-1), "sleep: it takes a wait from 0 seconds"),
        (lambda me: me.result_of(charge), "it takes function.call(...)"),
    ],
)
def test_a_mistake_fails_the_job_at_once_and_names_the_step(run, mistake, error):
    ended = run(lambda: mistake(current_job()))
    assert (ended.status, ended.attempt) == ("failed", 1) and error in ended.error


def test_as_job_calls_steps_and_skips_sleeps():
    with as_job(attempt=2):
        current_job().sleep(3600)
        assert current_job().step("charge", charge) == RECEIPT
        with pytest.raises(BridgeError, match="InProcessQueue"):
            current_job().wait_for("paid")


def test_a_time_that_is_computed_may_have_passed_in_a_later_run(run):
    def parent():
        current_job().sleep(5 if current_job().attempt == 1 else -0.1)

    assert run(parent).status == "succeeded"


def test_equal_names_are_matched_in_the_order_of_one_task_and_refused_across_two(run):
    async def branch(n):
        return await current_job().step_async("shared", int, n)

    async def parent():
        numbers = await asyncio.gather(*(current_job().step_async("n", int, n) for n in range(3)))
        await current_job().sleep_async(1)
        assert numbers == [0, 1, 2]
        await asyncio.gather(branch(1), branch(2))

    assert run(parent).error.startswith("step 'shared': two tasks or threads use this name")


def test_a_race_of_two_waits_is_refused_before_a_branch_is_taken(run):
    async def parent():
        me = current_job()
        waits = map(asyncio.create_task, (me.wait_for_async("ok"), me.sleep_async(0)))
        _, [loser] = await asyncio.wait(list(waits), return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await asyncio.wait([loser])
        await me.step_async("refund", pytest.fail)

    assert "follows a cancelled wait_for('ok')" in run(parent).error


@pytest.mark.parametrize("raised", range(3))
def test_one_retry_looks_again_at_all_the_children_that_failed_together(run, raised):
    async def parent():
        waits = (current_job().result_of_async(charge.call(n)) for n in range(3))
        ends = await asyncio.gather(*waits, return_exceptions=True)
        if failures := [each for each in ends if isinstance(each, Exception)]:
            raise failures[raised % len(failures)]

    declined.update(range(3))
    run(parent)
    declined.clear()
    for each in [*run.queue.client.jobs(status="failed")]:
        run.queue.client.retry(each.job_id)
    assert run.on().status == "succeeded"


def test_a_model_that_gains_a_field_repeats_no_child_and_no_message(run):
    shapes = [{}, {"note": (str, "")}, {"note": (str, ""), "id": (UUID, Field(default_factory=uuid4))}]

    def parent():
        me = current_job()
        model = create_model("Order", n=(int, ...), **shapes[min(me.attempt, 3) - 1])

        def child(order): ...

        child.__annotations__["order"] = model
        if me.attempt < 3:
            me.submit(job(child, kind="child").call(model(n=1)), delay=10)
        me.publish("out", model(n=1), type="T")
        me.sleep(1), me.sleep(1)

    assert run(parent, any_kind=True).status == "succeeded"
    assert len(list(run.queue.client.jobs(kind="child"))) == len(run.queue.published) == 1
