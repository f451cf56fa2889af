"""Rules that make several jobs of one message."""

import asyncio
import json

import pytest
from azure.servicebus import ServiceBusMessage
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.admin.dead_letters.replay import replay
from bridge.admin.trace import trace
from bridge.drain.domain.message import Message
from bridge.drain.domain.splitting import request_for
from bridge.drain.domain.verdict import Outcome
from bridge.drain.ledger.retention import prune
from bridge.drain.ledger.schema import parts
from bridge.drain.settings import RequestSettings
from bridge.settings import SettingsError
from tests.admin.helpers import bury, places, start_replica
from tests.drain.test_routes_file import one
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS
from tests.support.deliveries import deliver, on_route
from tests.support.target import Answer
from tests.support.waiting import until

pytestmark = pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)

BILL = {"kind": "bill", "args": {"order": "{payload.id}"}}
PICK = {"kind": "pick", "for_each": "{payload.items}", "args": {"sku": "{item.sku}"}}
BOTH = [{"jobs": [BILL, PICK]}]


def body(*skus):
    return json.dumps({"id": 7, "items": [{"sku": sku} for sku in skus]})


def order(*skus, id="m1", **envelope):
    return ServiceBusMessage(body(*skus), message_id=id, correlation_id=id, **envelope)


def mapped(rules, text, **more):
    mapper = RequestSettings.load(rules=rules, **more).mapper
    return mapper.request(Message(text.encode(), message_id="m1"), "scope")


def posts(request):
    return {(own := request_for(request, part)).key: json.loads(own.content) for part in request.parts}


def made(jobs):
    return sorted(str(job["args"].get("sku", job["kind"])) for job in jobs)


def answering(target, **answers):
    """By sku."""
    target.script = lambda call: answers.get(call.body["args"].get("sku")) if call.content else None


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from("abc"), max_size=6), st.lists(st.sampled_from("abc"), max_size=6))
def test_an_edit_keeps_the_key_of_every_job_that_stays(before, after):
    old, new = posts(mapped(BOTH, body(*before))), posts(mapped([{"jobs": [PICK, BILL]}], body(*after)))
    assert (len(old), len(new)) == (len(before) + 1, len(after) + 1)
    shared = old.keys() & new.keys()
    assert len(shared) == 1 + sum(min(before.count(sku), after.count(sku)) for sku in "abc")
    assert all(old[key] == new[key] for key in shared)


def test_keys_never_change_and_ignore_how_an_item_is_written():
    rules = [{"kind": "k", "for_each": "{payload}", "args": {"n": "{item}"}}]
    first, second = mapped(rules, '[{"a": 1.50, "b": 2}]'), mapped(rules, '[{"b":2.0,"a":1.5}]')
    assert list(posts(first)) == list(posts(second)) == ["affcacfbd6d84139183079f4ba32d960"]
    assert request_for(first, first.parts[0]).content == b'{"kind":"k","args":{"n":{"a":1.50,"b":2}}}'


def test_each_job_gets_its_own_key_in_the_idempotency_field():
    sent = posts(mapped(BOTH, body("a", "a"), BRIDGE_IDEMPOTENCY_FIELD="key"))
    assert [job["key"] for job in sent.values()] == list(sent)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"id": 7}', "the message has no field 'payload.items'"),
        ('{"id": 7, "items": null}', "'payload.items', which gives for_each, is null, not an array"),
        ('{"id": 7, "items": {"sku": 1}}', "'payload.items', which gives for_each, is an object"),
        ('{"id": 7, "items": [{"sku": 1}, {}]}', "payload.items[1]: the message has no field 'item.sku'"),
        ('{"id": 7, "items": [3]}', "payload.items[0]: the field 'item.sku' cannot be read"),
        (body(*range(1000)), "'payload.items' would make 1,001 jobs"),
    ],
    ids=range(6),
)
def test_a_message_that_cannot_be_split_makes_no_job(text, problem):
    request = mapped(BOTH, text)
    assert problem in request.problem and request.parts is None


def test_jobs_that_each_repeat_a_large_body_have_a_limit():
    text = json.dumps({"text": "x" * 2**20, "items": list(range(300))})
    assert "256 MiB" in mapped([PICK | {"args": "{payload}"}], text).problem


def test_an_optional_list_may_be_missing():
    assert mapped([PICK | {"for_each": "{payload.items?}"}], "{}").parts == ()


@pytest.mark.parametrize(
    ("rule", "mistake"),
    [
        ('kind = "k"\nargs = {n = "{item}"}', "rule 1: args.n: item is a field only"),
        ('kind = "k"\nfor_each = "payload.items"', "rule 1: for_each: must be one field"),
        ('kind = "k"\nfor_each = "{payload}"\nidempotency_key = "{message_id}"', "must use item"),
        ('jobs = [{kind = "a"}, {kind = "b", dealy = 1}]', "rule 1: job 2: dealy: unknown key"),
        ('jobs = [{kind = "a"}, {args = {}}]', "rule 1: job 2: kind: a job needs a kind"),
        ('jobs = [{kind = "a", delay = -1}]', "rule 1: job 1: delay: "),
        ('jobs = [{kind = "a", args = {n = "${UNSET}"}}]', "rule 1: job 1: args: the variable UNSET"),
        ('jobs = [{kind = "a"}]\ndelay = 1', "rule 1: delay: in a rule with jobs"),
        ('signal = "a"\nkind = "k"', "rule 1: kind: a signal makes no job"),
        ("signal = 7", "rule 1: signal: must be text"),
        ('kind = "k"\ndelay = 60\nexpires = 30', "rule 1: expires: it counts from the submit"),
        ('jobs = [{kind = "a", idempotency_key = "k"}, {kind = "b", idempotency_key = "k"}]', "job 2: idem"),
        ("jobs = []", "rule 1: jobs: give a list"),
        ('jobs = ["a"]', "rule 1: jobs: give a list"),
        ('when = {"item.n" = 1}\nkind = "k"\nfor_each = "{payload}"', "item is a field only"),
    ],
)
def test_a_mistake_stops_the_start_with_its_place(rule, mistake):
    with pytest.raises(SettingsError, match=mistake):
        one(f"[[routes.a.rules]]\n{rule}")


def test_a_replay_makes_only_the_job_that_was_rejected(bridge, bus, target, database_url):
    bridge.settings |= {"rules": BOTH, "BRIDGE_DATABASE_URL": database_url}
    answering(target, new=Answer(422, {"detail": "unknown sku"}))
    bus.send(order("a", "a", "new"), order("b", id="m2"))
    assert bridge.drain() == {"received": 2, "submitted": 1, "completed": 1, "dead_lettered": 1}
    assert bus.dead()[0].dead_letter_error_description == "job 4 of 4 (pick): unknown sku"
    answering(target)
    target.calls.clear()
    assert asyncio.run(replay(bridge.load(), places(bus))).accepted == 1
    assert target.posted("args") == [{"sku": "new"}]
    assert made(target.jobs.values()) == ["a", "a", "b", "bill", "bill", "new"]
    [found] = asyncio.run(trace(bridge.load(), f"job-{next(reversed(target.jobs))}")).requests
    assert [each.kind for each in found.jobs] == ["bill", "pick", "pick", "pick"]
    on_route(bridge, lambda route: prune(route.ledger, -1))
    assert on_route(bridge, lambda route: route.ledger.read(lambda c: c.execute(parts.select()).all())) == []


def test_a_corrected_dead_letter_makes_only_the_corrected_job(bridge, bus, target, cli, tmp_path):
    rules = '[routes.r]\nqueue = "requests"\n[[routes.r.rules]]\njobs = [{kind = "bill", args = {}},'
    rules += '{kind = "pick", for_each = "{payload.items}", args = "{item}"}]'
    (tmp_path / "routes.toml").write_text(rules)
    bridge.settings["BRIDGE_ROUTES_FILE"] = "routes.toml"
    answering(target, typo=Answer(422))
    bus.send(order("a", "typo", "b"))
    bridge.drain()
    target.calls.clear()
    cli("dlq", "replay", "--id", "m1", "--body", body("fixed", "b", "a"))
    assert (target.posted("args"), bus.dead()) == ([{"sku": "fixed"}], [])


def test_another_body_with_the_id_of_a_half_made_message_is_a_conflict(bridge, bus, target):
    answering(target, new=Answer(422))
    bus.send(order("a", "new"), order("a", "other"))
    verdicts = deliver(bridge, bus.active(), rules=BOTH)
    assert [each.outcome for each in verdicts] == [Outcome.REJECTED, Outcome.CONFLICT]
    assert made(target.jobs.values()) == ["a", "bill"]


def test_a_rule_that_no_longer_splits_repeats_no_job(bridge, bus, target):
    answering(target, a=Answer(503))
    bus.send(order("a"))
    assert deliver(bridge, bus.active(), rules=BOTH)[0].outcome is Outcome.FAILED
    target.calls.clear()
    assert deliver(bridge, bus.active(), rules=[BILL])[0].outcome is Outcome.ACCEPTED
    assert target.calls == []


@pytest.mark.parametrize(
    ("answer", "outcome", "jobs"),
    [
        (Answer(202), Outcome.DUPLICATE, 1),
        (Answer(202, hang_up=True), Outcome.CONFLICT, 1),
        (Answer(429), Outcome.ACCEPTED, 2),
        (Answer(422), Outcome.ACCEPTED, 2),
    ],
)
def test_a_message_is_split_later_only_if_it_has_no_job(bridge, bus, target, answer, outcome, jobs):
    bus.send(order("a"))
    target.script = lambda _: answer
    deliver(bridge, bus.active(), rules=[BILL])
    answering(target)
    assert deliver(bridge, bus.active(), rules=BOTH)[0].outcome is outcome
    assert len(target.jobs) == jobs


def test_one_that_may_have_a_job_can_be_replayed_as_new(bridge, bus, target):
    bury(bus, "MaxDeliveryCountExceeded", order("a"))
    target.always(503)
    deliver(bridge, bus.dead(), rules=[BILL])
    answering(target)
    assert asyncio.run(replay(bridge.load(rules=BOTH), places(bus))).kept == {"CorrelationConflict": 1}
    assert asyncio.run(replay(bridge.load(rules=BOTH), places(bus), as_new=True)).accepted == 1
    assert made(target.jobs.values()) == ["a", "bill"]


def test_a_job_that_keeps_failing_holds_up_no_other_and_repeats_none(bridge, bus, target):
    bridge.scale(0.05, *GATE_TIMINGS, *PROBE_TIMINGS)
    answering(target, bad=Answer(500))
    bus.send(order("bad", *range(40)), order("b", id="m2"))
    bridge.start(rules=BOTH)
    until(lambda: len(target.jobs) == 43 and target.posted("args").count({"sku": "bad"}) > 1)
    assert bus.counts().completed <= 1
    answering(target)
    until(lambda: bus.counts().completed == 2)
    assert len(target.calls) - target.posted("args").count({"sku": "bad"}) == 43


def test_an_outage_costs_few_posts_and_then_heals(bridge, bus, target):
    bridge.scale(0.05, *GATE_TIMINGS, *PROBE_TIMINGS)
    target.always(503)
    bus.send(order(*range(500)))
    replica = bridge.start(rules=BOTH)
    until(lambda: replica.route.submitter.outcomes[Outcome.FAILED] >= 2)
    assert len(target.calls) < 250
    answering(target)
    until(lambda: bus.counts().completed == 1)
    assert (len(target.jobs), bus.dead()) == (501, [])


@pytest.mark.bus(session_queues=["requests"])
def test_a_sessions_jobs_keep_their_order_through_a_failure(bridge, bus, target):
    bridge.scale(0.05, *GATE_TIMINGS, *PROBE_TIMINGS)
    failures = [Answer(500)]
    target.script = lambda call: failures.pop() if failures and call.body["args"] == {"sku": 3} else None
    bus.send(order(*range(8), session_id="s"), order(8, id="m2", session_id="s"))
    bridge.start(rules=[PICK], SERVICEBUS_SESSIONS=True)
    until(lambda: bus.counts().completed == 2)
    assert [job["args"]["sku"] for job in target.jobs.values()] == list(range(9))


def test_a_thousand_jobs_go_to_our_queue_in_bulk(bridge, bus, queue_as_target):
    bus.send(order(*["a"] * 999))
    bridge.drain(rules=BOTH, BRIDGE_TARGET_BULK_URL=f"{queue_as_target.url}/v1/jobs/bulk")
    assert queue_as_target.counts() == {"ready": 1000}


def test_the_producer_hears_one_acceptance_and_one_ending(
    bridge, bus, queue_as_target, listener, database_url
):
    queue = queue_as_target
    bus.send(order("a", "b", id="good"), order("a", "b", id="bad"), order(id="empty"))
    start_replica(bridge, rules=[PICK], BRIDGE_DATABASE_URL=database_url)
    listener.hears("empty", "accepted", "succeeded")
    until(lambda: queue.counts() == {"ready": 4})
    jobs = {(job["correlation_id"], job["args"]["sku"]): job for job in queue.claim()}
    queue.finish(jobs["good", "a"])
    queue.fail(jobs["bad", "b"], retry=False)
    assert listener.hears("bad", "accepted", "failed:failed")[1]["job_id"] == jobs["bad", "b"]["job_id"]
    assert listener.story("good") == ["accepted"]
    queue.finish(jobs["bad", "a"], jobs["good", "b"])
    listener.hears("good", "accepted", "succeeded")
    assert len(listener.events()) == 6


def test_a_signal_counts_once_and_its_producer_hears_that_it_succeeded(
    bridge, bus, queue_as_target, listener, database_url
):
    queue, paid = queue_as_target, {"signal": "{payload.id}", "args": "{payload.items}"}
    rules = [{"when": {"type": "Both"}, "jobs": [paid, BILL]}, paid]
    bus.send(order("a"), order("a"), order("b", id="both", subject="Both"))
    more = {
        "BRIDGE_TARGET_BULK_URL": f"{queue.url}/v1/jobs/bulk",
        "BRIDGE_IDEMPOTENCY_FIELD": "idempotency_key",
    }
    start_replica(bridge, rules=rules, BRIDGE_DATABASE_URL=database_url, **more)
    until(lambda: "succeeded" in listener.story("m1"))
    listener.hears("both", "accepted")
    queue.run_next()
    listener.hears("both", "accepted", "succeeded")
    signals = sorted(queue.sql("SELECT name, data FROM queue_signals"))
    assert signals == [("7", '[{"sku":"a"}]'), ("7", '[{"sku":"b"}]')]


def test_trace_shows_a_jobs_steps_children_and_wait(bridge, bus, queue_as_target):
    queue = queue_as_target
    bus.send(order())
    bridge.drain(rules=[BILL])
    queue.ask(job := queue.take(), name="reserve", result="secret")
    queue.add(kind="charge", parent_id=job["job_id"])
    queue.ask(job, "signal", "paid/7", signals=["paid/7"])
    queue.suspend(job)
    found = asyncio.run(trace(bridge.load(rules=[BILL]), "m1"))
    [job] = [each for each in found.story[0].below if each.stage == "job"]
    assert (job.what, [(each.stage, each.name, each.what) for each in job.below if each.stage != "note"]) == (
        "scheduled",
        [("step", "reserve", "succeeded"), ("job", "charge", "ready"), ("signal", "paid/7", "waiting")],
    )
    assert "secret" not in str(found)


@pytest.mark.parametrize("edited", [["mail"], ["mail", "sms"], ["sms", "post", "mail"]])
def test_a_job_that_an_edit_moves_among_its_equals_is_neither_doubled_nor_hides_another(
    bridge, bus, target, edited
):
    def rules(skus):
        return [{"jobs": [{"kind": "notify", "args": {"sku": sku}} for sku in skus]}]

    answering(target, fax=Answer(422))
    bus.send(order())
    bridge.drain(rules=rules(["fax", "mail"]))
    assert asyncio.run(replay(bridge.load(rules=rules(edited)), places(bus))).accepted == 1
    assert made(target.jobs.values()) == sorted(edited)
