"""Jobs that a running job submits."""

import json
from datetime import date

import httpx
import pytest
from pydantic import BaseModel, Field

from bridge import Client, Coalesce, Concurrency, InvalidJob, QueueError, RateLimit, call, job
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.running.running_job import RunningAttempt
from bridge.worker.execution.job_to_run import JobToRun
from tests.support.queue import RunningQueue


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    with RunningQueue(f"sqlite:///{tmp_path_factory.mktemp('children')}/queue.db") as running:
        yield running


class Line(httpx.HTTPTransport):
    """Notes the key of each submit, and can lose the answers."""

    def __init__(self):
        super().__init__()
        self.keys, self.parents, self.loses_answers = [], [], False

    def handle_request(self, request):
        self.keys.append(json.loads(request.content)["idempotency_key"])
        self.parents.append(json.loads(request.content).get("parent_id"))
        reply = super().handle_request(request)
        if self.loses_answers:
            reply.close()
            raise httpx.ReadError("")
        return reply


@pytest.fixture
def line():
    return Line()


@pytest.fixture
def new_attempt(queue, line):
    """Each call gives `current_job()` of another attempt of one job, which is in a batch."""
    batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
    queue.add(kind="parent", batch_id=batch_id, correlation_id="order-1")
    parent = json.dumps(queue.take(kinds=["parent"])).encode()
    with Client(queue.url, patience=0, transport=line) as client:
        yield lambda: RunningAttempt(JobToRun.read(parent), WorkerAccess(client, print, None)).job


def test_equal_calls_make_a_child_each_and_a_retry_makes_none(queue, new_attempt):
    def children(parent):
        calls = [call("mail", {"n": 1}), call("mail", {"n": 1}), call("mail", correlation_id="own")]
        return [each.job_id for each in (*map(parent.submit, calls), parent.batch.add("mail", {"n": 1}))]

    first = children(new_attempt())
    assert children(new_attempt()) == first and len(set(first)) == 4
    made = [(job["correlation_id"], bool(job["batch_id"])) for job in map(queue.job, first)]
    assert made == [("order-1", False), ("order-1", False), ("own", False), ("order-1", True)]


def test_a_call_that_differs_in_a_retry_is_a_new_child_unless_it_names_its_step(queue, new_attempt):
    def children(parent, stamp):
        made = [parent.submit("stamped", {"at": stamp}, delay=stamp, step=step) for step in ("a", "a", "b")]
        made += [parent.submit("other", step="a"), parent.batch.add("stamped", {"at": stamp}, step="a")]
        return [each.job_id for each in (*made, parent.submit("stamped", {"at": stamp}))]

    first, second = children(new_attempt(), 1), children(new_attempt(), 2)
    assert first[:5] == second[:5] and len({*first, *second}) == 7
    assert queue.job(second[0])["args"] == {"at": 1}
    with pytest.raises(InvalidJob, match="step or idempotency_key"):
        new_attempt().submit("mail", step="a", idempotency_key="mine")


def test_matching_by_key_only_cannot_reach_the_job_of_an_ordinary_key(queue):
    ordinary = queue.add(kind="mail", args={"card": 1}, idempotency_key="order-7")
    assert queue.add(kind="mail", idempotency_key="order-7", match_key_only=True) != ordinary


class Recipients(BaseModel):
    ids: set[int] = Field(alias="Ids")


@pytest.mark.parametrize("wrap", [lambda ids: [ids], lambda ids: Recipients(Ids=ids)])
def test_the_order_of_a_set_makes_no_second_child(new_attempt, wrap):
    assert list({0, 8}) != list({8, 0})
    retries = [(new_attempt(), {"to": wrap(each)}) for each in ({0, 8}, {8, 0})]
    assert len({parent.submit("mail", args).job_id for parent, args in retries}) == 1
    assert len({parent.batch.add("mail", args).job_id for parent, args in retries}) == 1


def test_a_submit_that_is_repeated_after_its_answer_was_lost_makes_one_child(queue, new_attempt, line):
    parent, line.loses_answers = new_attempt(), True
    with pytest.raises(QueueError):
        parent.submit("lost")
    line.loses_answers = False
    assert [parent.submit("lost").job_id] == [job["job_id"] for job in queue.jobs(kind="lost")]


def test_a_key_of_the_users_own_is_kept_and_bad_arguments_are_named(new_attempt, line):
    new_attempt().submit("mail", idempotency_key="mine")
    assert (line.keys, line.parents) == (["mine"], [new_attempt().job_id])
    with pytest.raises(InvalidJob, match="not JSON"):
        new_attempt().submit("mail", {"to": object()})


def test_a_batch_gets_the_keys_that_the_first_release_made(new_attempt, line):
    parent = new_attempt()
    policies = {"concurrency": Concurrency(key="a", limit=2), "rate_limit": RateLimit(limit=3)}
    for _ in range(2):
        parent.batch.add("leaf", {"day": date(2030, 1, 1), "n": 1.5})
    parent.batch.add("leaf", priority=2, coalesce=Coalesce(mode="collect"), **policies)
    assert [key.removeprefix(f"{parent.job_id}:") for key in line.keys] == [
        "f1fd640c620a1685b49a5c74c32ecbe44cb676ad4dfbd5bdc5421619495bcaca:0",
        "f1fd640c620a1685b49a5c74c32ecbe44cb676ad4dfbd5bdc5421619495bcaca:1",
        "0308323c1ee8700634babf589e57c47956c28a62101847c97d8d0565440c88ef:0",
    ]


class Patch(BaseModel):
    name: str
    email: str | None = None
    ids: set[int] = set()


@job
def update(patch: Patch): ...


def test_a_child_that_was_made_with_every_field_written_is_recognised(queue, new_attempt):
    parent, sparse = new_attempt(), update.call(Patch(name="N", ids={8, 0}))
    key = f"{parent.job_id}:child:baf0bbcaf2917bad72d142720d7d02b47c66efff38ac810a792243bfbe0574dc:0"
    args = {"patch": {"name": "N", "email": None, "ids": [0, 8]}}
    first = queue.add(kind="update", args=args, idempotency_key=key)
    assert parent.submit(sparse).job_id == first
    second = parent.submit(sparse).job_id
    assert queue.job(second)["args"] == {"patch": {"name": "N", "ids": [0, 8]}}
    retry = new_attempt()
    assert [retry.submit(sparse).job_id for _ in range(2)] == [first, second]


def test_a_retry_that_sets_another_field_makes_a_new_child_once(new_attempt):
    first = new_attempt().batch.add(update.call(Patch(name="N"))).job_id
    later = {new_attempt().batch.add(update.call(Patch(name="N", email=None))).job_id for _ in range(2)}
    assert len(later) == 1 and first not in later


def test_a_call_that_cannot_be_sent_leaves_the_batch_and_the_other_keys_alone(queue, new_attempt):
    parent = new_attempt()
    with pytest.raises(InvalidJob, match="not JSON"):
        parent.batch.add("leaf", {"n": float("nan")})
    assert parent.batch.add("leaf").job_id == new_attempt().batch.add("leaf").job_id
    assert len(queue.jobs(batch_id=parent.batch_id)) == 2
