"""Any sequence of calls leaves the queue as it leaves the plain model."""

import math
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.policies import Concurrency
from bridge.queue.background.outdated_jobs import OutdatedJobs
from bridge.queue.checking.checker import Checker
from bridge.queue.domain.validation import Definitions
from tests.queue.conftest import empty
from tests.queue.model import FAILED, PENDING, Batch, Model, TurnsModel, Waiter, WaitsModel
from tests.support.queue import ids, ticket

one_of = st.sampled_from
QUEUES = one_of(["a", "a", "b"])
CONCURRENCY = st.fixed_dictionaries(
    {
        "key": one_of("xxy"),
        "limit": one_of([1, 1, 2]),
        "on_conflict": one_of(["block", "block", "block", "discard"]),
        "max_blocked": one_of([None, None, 0, 2]),
        "ordered": st.booleans(),
    }
).map(lambda policy: policy | {"key": policy["key"].upper(), "limit": 1} if policy["ordered"] else policy)
COALESCE = st.builds(
    lambda mode, debounce: {"key": mode, "mode": mode, "debounce": debounce, "max_wait": 5, "max_calls": 3},
    one_of(["keep", "replace", "collect"]),
    one_of([0, 0, 3]),
)
RATE_LIMIT = st.fixed_dictionaries({"key": one_of("xxy"), "limit": one_of([1, 2]), "per": st.just(6)})
REQUEST = st.fixed_dictionaries(
    {
        "kind": one_of(["task", "task", "task", "other"]),
        "queue": QUEUES,
        "priority": one_of([0, 0, 1, -1]),
        "delay": one_of([0, 0, 0, 2]),
        "expires": one_of([None, None, 1, 5]),
        "max_attempts": one_of([1, 3]),
        "retry_delay": one_of([0, 2]),
        "concurrency": st.none() | CONCURRENCY | CONCURRENCY,
        "coalesce": st.none() | COALESCE,
        "rate_limit": st.none() | RATE_LIMIT,
        "job_order": st.none(),
    }
)
ORDERED_REQUEST = st.builds(
    lambda request, order, debounce: (
        request
        | {
            "coalesce": {"key": "ordered", "mode": "replace", "debounce": debounce, "max_wait": 5},
            "job_order": order,
            "rate_limit": None,
        }
    ),
    REQUEST,
    one_of([None, "2-0", "9-1", "9-10", "10-0"]),
    one_of([0, 0, 3]),
)
NEWS = one_of(["succeeded", "succeeded", "failed", "later", "crashed", "released", "renewed", "stale"])
LISTS = {"crashed": "crashed", "released": "release", "renewed": "renew"}
PICK = st.integers(0, 50)
CALLBACKS = {
    event: {"kind": event, "queue": "callbacks"} for event in ("on_success", "on_failure", "on_finish")
}


class QueueMachine(RuleBasedStateMachine):
    def __init__(self, queue):
        super().__init__()
        empty(queue)
        self.queue, self.model, self.calls = queue, Model(queue.clock), 0

    def having(self, *statuses):
        return [job for job in self.model.jobs if job.status in statuses]

    @rule(
        requests=st.lists(REQUEST | REQUEST | ORDERED_REQUEST, min_size=1, max_size=4),
        times=one_of([1, 1, 3]),
        batch=st.none() | PICK,
    )
    def submit(self, requests, times, batch):
        batch_id = pick(list(self.model.batches), batch) if self.model.batches and batch is not None else None
        sent = [
            request | {"batch_id": batch_id, "args": {"n": self.calls + n}}
            for n, request in enumerate(requests * times)
        ]
        self.calls += len(sent)
        for request, result in zip(sent, self.queue.bulk(sent), strict=True):
            if expected := self.model.submit(request):
                job, outcome = expected
                job.id = job.id or result["job_id"]
                assert (result["job_id"], result["outcome"]) == (job.id, outcome)
            else:
                assert result["code"] == 409

    @precondition(lambda self: self.having("ready"))
    @rule(count=one_of([1, 2, 20]), queues=one_of([["a", "b"], ["a"]]), lease=one_of([2, 60]))
    def claim(self, count, queues, lease):
        claimed = self.queue.claim(count, queues=queues, lease=lease)
        assert ids(claimed) == [job.id for job in self.model.claim(count, queues, lease)]

    @precondition(lambda self: self.having("running"))
    @rule(number=PICK, news=NEWS, fraction=one_of([None, 0.25, 1]))
    def report(self, number, news, fraction):
        job = pick(self.having("running"), number)
        ticket = {"job_id": job.id, "attempt": job.attempt - (news == "stale")}
        finished = {"ok": news not in ("failed", "later"), "retry_after": 2 if news == "later" else None}
        reports = {LISTS[news]: [ticket]} if news in LISTS else {"finished": [ticket | finished]}
        answer = self.queue.work(**reports, progress=fraction and [ticket | {"fraction": fraction}])
        assert answer["lost"] == [job.id] * (news == "stale" or (job.cancelling and news != "succeeded"))
        if news == "stale":
            self.model.report_late(job, ticket["attempt"])
            return
        job.progress = fraction or job.progress
        if news == "renewed":
            job.due = self.queue.clock.now + 60
        elif news == "later":
            self.model.report(job, news, self.queue.clock.now + 2)
        else:
            [(jittered,)] = self.queue.sql("SELECT run_at FROM queue_jobs WHERE id = :id", id=job.id)
            self.model.report(job, news, jittered if news == "failed" else None)

    @rule(policy=st.none() | CONCURRENCY)
    def deploy(self, policy):
        """Only the stored jobs meet the declaration, since the running service still takes any submit."""
        options = {"concurrency": Concurrency(**policy)} if policy else {}
        definitions = Definitions({"task": JobDefinition(lambda n: None, kind="task", **options)}, True)
        self.queue.run(OutdatedJobs(self.queue.service.store, Checker(definitions)).update_all())
        self.model.declare("task", policy)

    @rule(seconds=one_of([1, 2, 6]))
    def let_time_pass(self, seconds):
        self.queue.advance(seconds)
        self.model.tick()

    @precondition(lambda self: self.model.jobs)
    @rule(number=PICK)
    def cancel_or_retry(self, number):
        job = pick(self.model.jobs, number)
        if job.status in (*PENDING, "running"):
            self.queue.post(f"/v1/jobs/{job.id}/cancel")
            self.model.cancel(job)
        elif job.status in (*FAILED, "discarded"):
            self.queue.post(f"/v1/jobs/{job.id}/retry")
            self.model.retry_by_hand(job)

    @rule(name=QUEUES, action=one_of(["resume", "resume", "pause", "clear"]))
    def operate_queue(self, name, action):
        self.queue.post(f"/v1/queues/{name}/{action}")
        if action == "clear":
            for job in self.having(*PENDING):
                if job.request["queue"] == name:
                    self.model.cancel(job)
        else:
            (self.model.paused.add if action == "pause" else self.model.paused.discard)(name)

    @rule(number=PICK, action=one_of(["close", "close", "cancel"]))
    def open_or_end_batch(self, number, action):
        unfinished = [batch for batch in self.model.batches.values() if not batch.final]
        if not unfinished:
            batch_id = self.queue.expect(202, "POST", "/v1/batches", {"open": True, **CALLBACKS})["batch_id"]
            self.model.batches[batch_id] = Batch(batch_id)
            return
        batch = pick(unfinished, number)
        self.queue.post(f"/v1/batches/{batch.id}/{action}")
        batch.open = False
        if action == "cancel":
            batch.cancelled = True
            for job in batch.members:
                self.model.cancel(job)

    @invariant()
    def matches_the_model(self):
        self.model.settle()
        stored = self.queue.jobs()
        assert self.queue.counts() == Counter(job["status"] for job in stored)
        assert [
            (job["job_id"], job["status"], job["attempt"], job["args"], job["calls"])
            for job in stored
            if not job["callback_of"]
        ] == [(job.id, job.status, job.attempt, job.args, job.calls) for job in self.model.jobs]
        assert [
            (job["suspect"], job["progress"] and job["progress"]["fraction"])
            for job in stored
            if not job["callback_of"]
        ] == [(job.suspicion is not None, job.progress) for job in self.model.jobs]
        for batch in self.queue.read("/v1/batches")["batches"] if self.model.batches else ():
            expected = self.model.batches[batch["batch_id"]].tally
            assert (
                batch["status"],
                batch["pending_jobs"],
                batch["completed_jobs"],
                batch["failed_jobs"],
            ) == expected
            called = {"succeeded": ["on_finish", "on_success"], "failed": ["on_failure", "on_finish"]}
            kinds = sorted(job["kind"] for job in stored if job["callback_of"] == batch)
            assert kinds == called.get(batch["status"], [])


class TurnsMachine(RuleBasedStateMachine):
    def __init__(self, queue):
        super().__init__()
        empty(queue)
        self.queue, self.model, self.ready, self.running = queue, TurnsModel(), {}, []

    def line_up(self, job_id, priority, tenant):
        self.ready[job_id] = priority, tenant
        self.model.line_up(job_id, priority, tenant)

    @rule(
        tenants=st.lists(one_of([None, "a", "b", "c"]), min_size=1, max_size=3),
        times=one_of([1, 1, 4, 30]),
        kind=one_of(["task", "other"]),
        priority=one_of([0, 0, 0, 1]),
    )
    def submit(self, tenants, times, kind, priority):
        sent = [{"tenant": tenant, "kind": kind, "priority": priority} for tenant in tenants * times]
        for request, job_id in zip(sent, ids(self.queue.bulk(sent)), strict=True):
            self.line_up(job_id, priority, request["tenant"])

    @rule(count=one_of([1, 1, 3, 25]))
    def claim(self, count):
        claimed = self.queue.claim(count)
        assert len(claimed) == min(count, len(self.ready)), "no slot stays idle"
        for job in claimed:
            self.model.start(job["job_id"], *self.ready.pop(job["job_id"]))
        self.running += claimed

    @precondition(lambda self: self.running)
    @rule(number=PICK)
    def come_back(self, number):
        job = self.running.pop(number % len(self.running))
        self.queue.work(finished=[ticket(job, ok=False, retry_after=0)])
        self.line_up(job["job_id"], job["priority"], job["tenant"])

    @precondition(lambda self: self.ready)
    @rule(number=PICK)
    def cancel(self, number):
        job_id = pick(list(self.ready), number)
        self.queue.post(f"/v1/jobs/{job_id}/cancel")
        self.model.cancel(job_id, *self.ready.pop(job_id))

    @rule()
    def sweep(self):
        self.queue.sweep()


class WaitsMachine(RuleBasedStateMachine):
    def __init__(self, queue):
        super().__init__()
        empty(queue)
        self.queue, self.model = queue, WaitsModel(queue.clock)
        self.add(), self.add()

    def having(self, *statuses):
        return [job for job in self.model.jobs if job.status in statuses]

    def add(self, parent=None):
        self.model.jobs.append(job := Waiter(self.queue.add(parent_id=parent and parent.id)))
        return job

    def ticket(self, job):
        return {"job_id": job.id, "attempt": job.attempt}

    @precondition(lambda self: self.having("ready"))
    @rule()
    def claim(self):
        assert sorted(ids(self.queue.claim(lease=10_000))) == sorted(job.id for job in self.having("ready"))
        for job in self.having("ready"):
            job.status, job.attempt = "running", job.attempt + 1

    @precondition(lambda self: self.having("running"))
    @rule(
        number=PICK,
        cause=one_of(["a", "ab", "", "child"]),
        seconds=one_of([0, 2, None]),
        leaves=st.booleans(),
    )
    def wait(self, number, cause, seconds, leaves):
        job = pick(self.having("running"), number)
        if not job.wait:
            seconds = seconds if cause else seconds or 1
            fields = {"type": "signal" if cause else "sleep", "signals": list(cause), "seconds": seconds}
            if child := cause == "child" and self.add(job):
                fields = {"type": "child", "child_id": child.id}
            until = self.queue.clock.now + (math.inf if seconds is None else seconds)
            job.wait = {"signals": cause, "child": child, "until": until, "fields": fields}
        step = self.queue.ask(self.ticket(job), number=len(job.steps), **job.wait["fields"])
        assert (step["status"], step["result"] if step["type"] == "signal" else None) == self.model.look(job)
        if job.wait and leaves:
            self.queue.suspend(self.ticket(job))
            self.model.leave(job, "scheduled")

    @precondition(lambda self: self.having("running"))
    @rule(number=PICK)
    def step(self, number):
        job = pick(self.having("running"), number)
        assert self.queue.ask({"job_id": job.id, "attempt": job.attempt - 1}, name="stale") == {"lost": True}
        job.first_result = getattr(job, "first_result", number)
        assert self.queue.ask(self.ticket(job), result=number)["result"] == job.first_result

    @precondition(lambda self: self.having("running"))
    @rule(number=PICK, status=one_of(["succeeded", "failed", "ready"]))
    def end(self, number, status):
        job = pick(self.having("running"), number)
        finished = {"finished": [self.ticket(job) | {"ok": status == "succeeded", "retry": False}]}
        self.queue.work(**{"release": [self.ticket(job)]} if status == "ready" else finished)
        self.model.leave(job, status)

    @rule(name=one_of("ab"), number=st.integers(0, 3))
    def signal(self, name, number):
        self.queue.signal(name, key := f"{name}{number}", idempotency_key=key)
        self.model.signal(key, name)

    @rule()
    def let_time_pass(self):
        self.queue.clock.now += 1

    @rule(number=PICK)
    def cancel_or_retry(self, number):
        if (job := pick(self.model.jobs, number)).status in FAILED:
            self.queue.post(f"/v1/jobs/{job.id}/retry")
            job.status = "ready"
        elif job.status == "succeeded":
            self.add()
        else:
            self.queue.post(f"/v1/jobs/{job.id}/cancel")
            self.model.cancel(job)

    @invariant()
    def matches_the_model(self):
        self.queue.advance(0)
        self.model.settle()
        stored = [(job["status"], job["cancelling"], bool(job["waits_for"])) for job in self.queue.jobs()]
        assert stored == [(job.status, job.cancelling, job.status == "scheduled") for job in self.model.jobs]


def pick(items, number):
    return items[number % len(items)]


@pytest.mark.parametrize("machine", [QueueMachine, TurnsMachine, WaitsMachine])
def test_the_queue_keeps_its_promises(queue, machine):
    effort = settings(
        max_examples=12,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # shrinking over a real database takes minutes
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: machine(queue), settings=effort)
