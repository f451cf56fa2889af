import asyncio
import inspect
import json
import threading
from datetime import UTC, date, datetime
from typing import get_type_hints

import httpx
import pytest
import respx
from pydantic import BaseModel

from bridge import AsyncClient, BridgeError, Client, Concurrency, InvalidJob, QueueError, call, job
from bridge.jobs import wire
from bridge.jobs.client import client_io, operations
from bridge.jobs.declaring.definition import JobDefinition
from tests.support.processes import free_port
from tests.support.queue import Clock, RunningQueue

SUBMITTED = {"job_id": "a", "status": "ready", "outcome": "created", "status_url": "/v1/jobs/a"}


@job
def report(day: date, text: str = ""): ...


@pytest.fixture
def queue(tmp_path):
    jobs = {"report": JobDefinition(report, kind="report", priority=5)}
    database = f"sqlite:///{tmp_path}/queue.db"
    with RunningQueue(database, jobs=jobs, clock=Clock(), QUEUE_ADMIN_TOKENS="sesame") as running:
        running.http.headers["Authorization"] = "Bearer sesame"
        yield running


@pytest.fixture
def client(queue, monkeypatch):
    monkeypatch.setenv("QUEUE_URL", queue.url + "/")
    monkeypatch.setenv("QUEUE_TOKEN", "sesame\n")
    with Client() as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    """The client's sleeps, which take no time."""

    class Time(list):
        sleep = list.append

        def monotonic(self):
            return sum(self)

    monkeypatch.setattr(client_io, "time", Time())
    monkeypatch.setattr(operations, "time", client_io.time)
    return client_io.time


DAY = {"day": date(2030, 1, 2)}


def test_a_job_is_submitted_read_cancelled_retried_and_deleted(client):
    when = datetime(2040, 1, 1, tzinfo=UTC)
    job_id = client.submit(report, DAY, run_at=when, concurrency=Concurrency(key="a")).job_id
    found = client.get(job_id)
    assert (found.args, found.run_at, found.priority) == ({"day": "2030-01-02"}, when, 5)
    assert client.cancel(job_id).status == "cancelled"
    assert client.retry(job_id).run_at == when
    with pytest.raises(QueueError, match="409"):
        client.delete(job_id)
    client.cancel(job_id)
    client.delete(job_id)
    with pytest.raises(QueueError) as refusal:
        client.get(job_id)
    assert refusal.value.status_code == 404


def test_waiting_ends_with_the_job_or_the_timeout(client, pauses):
    job_id = client.submit(report, DAY).job_id
    with pytest.raises(TimeoutError, match="still ready after 2 s"):
        client.wait(job_id, timeout=2)
    client.cancel(job_id)
    assert client.wait(job_id).status == "cancelled"


def test_equal_submits_are_two_jobs_unless_they_share_a_key(client):
    assert client.submit(report, DAY) != client.submit(report, DAY)
    assert client.submit(report, DAY, idempotency_key="k") == client.submit(report, DAY, idempotency_key="k")


def test_any_number_of_jobs_is_submitted_and_listed(client):
    results = client.submit_many([call(report, DAY)] * 1000 + [call("unknown"), call(report, DAY, queue="b")])
    assert [result.code for result in results] == [202] * 1000 + [422, 202]
    assert len({each.job_id for each in client.jobs(status="ready")}) == 1001
    assert [each.job_id for each in client.jobs(queue="b")] == [results[-1].job_id]


def test_a_bulk_too_large_for_one_request_is_split(client):
    sizes = (wire.MAX_REQUEST_BYTES // 2, wire.MAX_REQUEST_BYTES // 2, wire.MAX_REQUEST_BYTES, 1)
    results = client.submit_many(call(report, DAY | {"text": "x" * size}) for size in sizes)
    assert [result.code for result in results] == [202, 202, 413, 202]


@pytest.mark.anyio
@pytest.mark.parametrize("bad", [float("nan"), object(), "\ud800", 10**5000, {(1, 2): 3}], ids=type)
async def test_a_bulk_with_a_call_that_cannot_be_sent_stores_nothing(client, bad):
    calls = [call(report, DAY)] * 1000 + [call(report, {"day": bad})]
    with pytest.raises(InvalidJob, match=r"^jobs\.1000\.args: not JSON"):
        client.submit_many(iter(calls))
    async with AsyncClient() as async_client:
        with pytest.raises(InvalidJob, match=r"^jobs\.1000\.args: not JSON"):
            await async_client.submit_many(calls)
    with pytest.raises(InvalidJob, match="not JSON"):
        client.create_batch(calls)
    assert list(client.jobs()) == []


def test_a_call_that_gets_its_whole_request_refused_is_answered_alone(respx_mock):
    def answer(request):
        if b"unreadable" in request.content:
            return httpx.Response(422, json={"detail": "body: too deep", "code": "invalid_request"})
        return httpx.Response(200, json={"results": [SUBMITTED] * len(json.loads(request.content)["jobs"])})

    respx_mock.post("http://127.0.0.1:8080/v1/jobs/bulk").side_effect = answer
    results = Client().submit_many(map(call, ["a", "unreadable", "b"]))
    assert [each.code for each in results] == [202, 422, 202]


def test_a_bulk_that_an_outage_cuts_short_gives_the_answers_that_it_has(respx_mock):
    answered = httpx.Response(200, json={"results": [SUBMITTED] * 1000})
    respx_mock.post("http://127.0.0.1:8080/v1/jobs/bulk").side_effect = [answered, httpx.ConnectError("")]
    with pytest.raises(QueueError, match="cannot reach") as outage:
        Client(patience=0).submit_many([call("a")] * 1001)
    assert [each.job_id for each in outage.value.results] == ["a"] * 1000


class Patch(BaseModel):
    name: str
    email: str | None = None


@job
def update(patch: Patch): ...


def test_a_key_that_was_used_with_every_field_written_still_finds_its_job(tmp_path):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue, Client(queue.url) as client:
        full, sparse = call(update, {"patch": {"name": "N", "email": None}}), update.call(Patch(name="N"))
        first = client.submit(full, idempotency_key="job")
        batch = client.create_batch([full], on_finish=full, idempotency_key="batch")
        assert client.submit(sparse, idempotency_key="job") == first
        assert client.submit_many([call(sparse, idempotency_key="job")])[0].job_id == first.job_id
        assert client.create_batch([sparse], on_finish=sparse, idempotency_key="batch") == batch
        with pytest.raises(QueueError) as refusal:
            client.submit(update.call(Patch(name="M")), idempotency_key="job")
        assert refusal.value.code == "idempotency_key_reused"


def test_batches(client):
    batch = client.create_batch(
        [call(report, DAY)], open=True, on_failure=call(report, DAY), metadata={"a": 1}
    )
    client.submit(report, DAY, batch_id=batch.batch_id)
    assert client.close_batch(batch.batch_id).status == "running"
    assert client.cancel_batch(batch.batch_id).failed_jobs == 2
    assert list(client.batches(status="failed")) == [client.get_batch(batch.batch_id)]
    assert next(client.jobs()).callback_of.metadata == {"a": 1}


@pytest.mark.parametrize("name", ["mail", "a/b ü?#%41", ".."])
def test_queues_of_any_name(client, name):
    client.submit(report, DAY, queue=name)
    assert client.pause_queue(name).paused
    assert client.stats().paused == [name]
    assert not client.resume_queue(name).paused
    assert client.clear_queue(name).cancelled == 1


def test_refusals_name_their_cause(queue, client):
    with pytest.raises(QueueError, match=r"422: args\.day"):
        client.submit(report)
    with pytest.raises(InvalidJob, match="delya: unknown field"):
        client.submit(report, DAY, delya=3)
    with pytest.raises(InvalidJob, match="not JSON"):
        client.submit(report, {"day": object()})
    with pytest.raises(QueueError, match=r"401.*check QUEUE_TOKEN"):
        Client(queue.url, "wrong").stats()
    with pytest.raises(BridgeError, match="QUEUE_URL"):
        Client("localhost:8080")


@respx.mock
def test_a_submit_is_repeated_with_the_same_key_and_heeds_retry_after(pauses):
    route = respx.post("http://127.0.0.1:8080/v1/jobs")
    route.side_effect = [
        httpx.ReadError("cut"),
        httpx.Response(502, text="<html>"),
        httpx.Response(429, json={"detail": "slow down"}, headers={"Retry-After": "7"}),
        httpx.Response(202, json=SUBMITTED),
    ]
    assert Client().submit("task").job_id == "a"
    assert len({json.loads(each.request.content)["idempotency_key"] for each in route.calls}) == 1
    assert pauses == [0.1, 0.2, 7]


@respx.mock
def test_a_call_that_is_not_safe_to_repeat_is_made_once():
    route = respx.post("http://127.0.0.1:8080/v1/jobs/a/retry").mock(side_effect=httpx.ReadError("cut"))
    with pytest.raises(QueueError):
        Client().retry("a")
    assert route.call_count == 1


def test_patience_runs_out_with_the_address_but_no_password(pauses):
    port = free_port()
    with pytest.raises(QueueError, match=f"cannot reach the queue at http://127.0.0.1:{port} "):
        Client(f"http://me:hunter2@127.0.0.1:{port}", patience=10).stats()
    assert 8 <= sum(pauses) <= 10


def test_jobs_are_found_by_their_function_or_correlation_id(client):
    first, second = (client.submit(report, {"day": "2030-01-01"}, correlation_id=each) for each in "ab")
    assert [each.job_id for each in client.jobs(kind=report)] == [second.job_id, first.job_id]
    assert [each.job_id for each in client.jobs(correlation_id="a")] == [first.job_id]


@pytest.mark.parametrize(
    "url",
    ["host:8080", "http://host:0", "http://a,b", "http://host/v1/", "http://host/v1/jobs", "http://host?a=1"],
)
def test_a_url_that_can_never_work_is_a_bad_setting(url):
    with pytest.raises(BridgeError, match=r"^QUEUE_URL: "):
        Client(url)


def test_a_typed_call_goes_wherever_a_call_does(client):
    typed = report.call(DAY["day"])
    assert typed == call(report, {"day": "2030-01-02"})
    delayed = client.get(client.submit(call(typed, queue="b"), delay=5).job_id)
    assert (delayed.status, delayed.queue, delayed.priority) == ("scheduled", "b", 5)
    assert [each.code for each in client.submit_many([typed, typed])] == [202, 202]
    client.cancel_batch(client.create_batch([typed], on_finish=typed).batch_id)
    assert next(client.jobs()).callback_of.total_jobs == 1
    with pytest.raises(InvalidJob, match="already has its arguments"):
        client.submit(typed, DAY)
    with pytest.raises(InvalidJob, match=r"function\.call\(\.\.\.\), not NoneType"):
        client.submit_many([report(DAY["day"])])


def test_a_batchs_results_and_a_jobs_attempts_are_read(queue, client):
    batch = client.create_batch(report.call(DAY["day"], str(n)) for n in range(1001))
    first, second = queue.claim(2)
    queue.finish(first, result=7)
    queue.fail(second, error="no", traceback="line 1")
    results = list(client.batch_results(batch.batch_id))
    assert [each.args["text"] for each in results] == [str(n) for n in range(1001)]
    assert results[0].result == 7
    [failure] = client.attempts(second["job_id"])
    assert (failure.attempt, failure.error, failure.traceback) == (1, "no", "line 1")


def test_both_clients_have_every_operation():
    def methods(owner):
        public = (name for name in dir(owner) if not name.startswith("_") and name != "close")
        return {name: list(inspect.signature(getattr(owner, name)).parameters) for name in public}

    assert methods(Client) == methods(AsyncClient)


def test_tools_can_read_the_types_of_the_blocking_methods_and_take_none_for_async():
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        assert get_type_hints(method).keys() <= {*inspect.signature(method).parameters, "return"}, name
        assert not inspect.iscoroutinefunction(inspect.unwrap(method)), name
    assert get_type_hints(Client.wait) == {"job_id": str, "timeout": float}


def test_a_blocking_listing_outlasts_the_event_loop_in_which_it_began(client):
    client.submit_many([report.call(DAY["day"])] * 3)
    listing = client.jobs()

    async def first():
        return next(listing)

    assert len([asyncio.run(first()), *listing]) == 3


@pytest.mark.anyio
async def test_the_async_client_submits_lists_and_waits_beside_other_tasks(queue):
    async with AsyncClient(queue.url, "sesame") as client:
        batch = await client.create_batch([report.call(DAY["day"])] * 150)
        job_ids = [each.job_id async for each in client.batch_results(batch.batch_id)]
        assert [each.job_id async for each in client.jobs()] == job_ids[::-1]
        with pytest.raises(TimeoutError):
            await client.wait(job_ids[0], timeout=0)
        ended, _ = await asyncio.gather(client.wait(job_ids[0]), client.cancel(job_ids[0]))
        assert ended.status == "cancelled"
        with pytest.raises(QueueError, match="422"):
            await client.submit(report)


@pytest.mark.anyio
async def test_the_async_client_repeats_a_submit_with_the_same_key_and_no_thread(respx_mock, monkeypatch):
    route = respx_mock.post("http://127.0.0.1:8080/v1/jobs")
    route.side_effect = [httpx.ReadError("cut"), httpx.Response(202, json=SUBMITTED)]
    monkeypatch.delattr(threading.Thread, "start")
    async with AsyncClient() as client:
        assert (await client.submit("task")).job_id == "a"
    first, second = (json.loads(each.request.content)["idempotency_key"] for each in route.calls)
    assert first == second
