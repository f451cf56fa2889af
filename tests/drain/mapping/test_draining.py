"""Routes with rules, from the bus to the target."""

import asyncio
import gzip
import json
import threading
import tomllib

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from bridge import BridgeError
from bridge.admin.burst.plan import BurstPlan
from bridge.admin.burst.run import Burst
from bridge.admin.dead_letters.replay import replay
from bridge.admin.trace import trace
from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.ledger.claims import Claims
from tests.admin.helpers import places, start_replica
from tests.docs.examples import blocks
from tests.drain.events.conftest import submit_without_settling
from tests.drain.mapping.samples import SAMPLES, route_for
from tests.support.deliveries import on_route
from tests.support.queue import Clock, RunningQueue
from tests.support.target import Answer
from tests.support.waiting import until

BILL = {"when": {"type": "Placed"}, "kind": "bill", "args": "{payload}"}
EDITED = BILL | {"args": {"order": "{payload}", "tenant": "{property.tenant}"}}
IGNORE = {"ignore": True}


def event(message_id, subject="Placed", body='{"n": 1}', **properties):
    ids = {"message_id": message_id, "correlation_id": "visit"}
    properties = {"tenant": "north"} | properties
    return ServiceBusMessage(body, subject=subject, application_properties=properties, **ids)


@pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)
def test_each_outcome_with_its_events_and_its_trace(bridge, bus, target, listener, database_url):
    rules = [EDITED, IGNORE | {"when": {"type": "Viewed"}}]
    bridge.settings |= {"rules": rules, "BRIDGE_DATABASE_URL": database_url}
    target.script = lambda call: Answer(200, {"status": "succeeded"}) if call.method == "GET" else None
    bus.send(event("a"), event("b"), event("c", "Viewed"), event("d", "Lost"), event("a", tenant="south"))
    start_replica(bridge)
    story = ["accepted", "accepted", "succeeded", "succeeded", "failed", "conflict"]
    until(lambda: len(listener.events("visit")) == len(story) and not bus.counts().active)
    told = sorted((each["message_id"], each["status"]) for each in listener.events())
    assert told == sorted(zip("ababda", story, strict=True))
    assert {dead.dead_letter_reason for dead in bus.dead()} == {"NoMatchingRule", "CorrelationConflict"}
    assert [call.headers["X-Correlation-Id"] for call in target.calls if call.content] == ["visit"] * 2
    for wanted, verdicts in {"visit": "accepted accepted ignored unmatched", "c": "ignored"}.items():
        found = asyncio.run(trace(bridge.load(), wanted)).requests
        assert sorted(request.verdict for request in found) == verdicts.split()


@pytest.mark.parametrize("rule", [EDITED, IGNORE, BILL | {"when": {"type": "x"}}, {"kind": "{payload.gone}"}])
@pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)
def test_a_redelivery_after_an_edit_is_completed(bridge, bus, target, rule):
    bridge.settings["rules"] = [BILL]
    bus.send(event("a"), event("a", attempt=2))
    submit_without_settling(bridge, bus)
    bus.send(event("a"))

    async def outcomes(route):
        route.intake.synced = True
        return [(await route.submitter.submit(await route.reader.read(m))).outcome for m in bus.active()]

    bridge.settings["rules"] = [rule]
    assert (on_route(bridge, outcomes), len(target.calls)) == ([Outcome.DUPLICATE] * 3, 1)


@pytest.mark.parametrize("rule", [EDITED, IGNORE])
@pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)
def test_a_routes_first_rule_gives_no_message_a_second_job(bridge, bus, target, database_url, rule):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bus.send(event("a"))
    submit_without_settling(bridge, bus)
    bus.send(event("a"), event("b"))

    async def outcomes(route):
        route.intake.synced = True
        return [(await route.submitter.submit(await route.reader.read(m))).outcome for m in bus.active()]

    bridge.settings["rules"] = [rule]
    new = Outcome.IGNORED if rule is IGNORE else Outcome.ACCEPTED
    assert on_route(bridge, outcomes) == [Outcome.DUPLICATE, Outcome.DUPLICATE, new]


@pytest.mark.parametrize("before", [[BILL], []])
def test_an_edit_after_an_unrecorded_post_makes_no_second_job(bridge, bus, tmp_path, before):
    async def post_and_lose_the_answer(route):
        claims = Claims(route.ledger)
        claim = await claims.claim(await route.reader.read(bus.active()[0]))
        assert (await route.target.post(claim.request)).status == 202
        await claims.record(claim, Verdict(Outcome.FAILED, unknown=True))

    bus.send(event("a", body='{"kind": "bill", "args": {}}' if not before else '{"n": 1}'))
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        bridge.settings |= {"rules": before, "BRIDGE_TARGET_URL": f"{queue.url}/v1/jobs"}
        on_route(bridge, post_and_lose_the_answer)
        assert bridge.drain(rules=[EDITED], BRIDGE_FINGERPRINT_IGNORE="n")["completed"] == 1
        assert (len(queue.jobs()), bus.dead()) == (1, [])


def test_a_message_that_no_rule_took_is_replayed_once_one_does(bridge, bus, target):
    bus.send(event("a"))
    assert bridge.drain(rules=[BILL | {"when": {"type": "x"}}])["dead_lettered"] == 1
    bridge.settings["rules"] = [BILL]
    replayed = asyncio.run(replay(bridge.load(), places(bus)))
    assert (replayed.removed, target.posted("kind")) == (1, ["bill"])


def test_sessions_and_bulk(bridge, start_bus, tmp_path):
    bus = bridge.use(start_bus(session_queues=["requests"]))
    messages = [event("a", "Viewed"), event("b"), event("c")]
    for each in messages:
        each.session_id = "s"
    bus.send(*messages)
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        url = f"{queue.url}/v1/jobs"
        urls = {"BRIDGE_TARGET_URL": url, "BRIDGE_TARGET_BULK_URL": f"{url}/bulk"}
        start_replica(bridge, rules=[BILL, IGNORE], SERVICEBUS_SESSIONS=True, **urls)
        until(lambda: bus.counts().completed == 3)
        assert len(queue.jobs()) == 2


@pytest.mark.parametrize("name", ["structured", "grid", "masstransit", "nservicebus"])
def test_a_bursts_messages_are_in_the_routes_envelope(bridge, name):
    settings = bridge.load(**route_for(SAMPLES[name]))
    assert BurstPlan(settings, 2, 0, None, False).foreseen.unmatched
    made = BurstPlan(settings, 2, 1, '{"n": {n}}', True).foreseen
    assert json.loads(made.content) == {"kind": "k", "args": {"n": 1}}


def test_a_burst_makes_jobs_only_when_it_is_asked_to(bridge, target):
    async def run(plan):
        await (burst := Burst(plan)).prepare()
        return await burst.run(None, lambda _: None)

    with pytest.raises(BridgeError, match="real jobs"):
        BurstPlan(bridge.load(rules=[{"kind": "k"}]), 3, 0, None, False)
    bridge.settings |= {"rules": [BILL, IGNORE], "envelope": "cloudevents"}
    start_replica(bridge)
    ignored = asyncio.run(run(BurstPlan(bridge.load(), 3, 0, None, False)))
    assert (ignored.problems, ignored.completed, target.calls) == ([], 3, [])
    load = asyncio.run(run(BurstPlan(bridge.load(), 3, 2, '{"n": {n}}', True)))
    assert (load.problems, load.accepted, load.deduped) == ([], 3, 2)


def test_a_small_message_passes_gzip_bodies_that_swell(bridge, bus, target):
    going_on = threading.Event()
    target.script = lambda call: Answer(202, after=going_on if len(call.content) > 2**18 else None)
    bodies = [{"kind": "large", "args": {"n": n, "text": "x" * 300_000}} for n in range(30)] + [
        {"kind": "small"}
    ]
    for n, body in enumerate(bodies):
        data = gzip.compress(json.dumps(body).encode())
        bus.send(
            AmqpAnnotatedMessage(
                data_body=data, properties={"content_encoding": "gzip", "message_id": str(n)}
            )
        )
    bridge.start()
    until(lambda: bus.counts().completed == 1 and len(target.calls) >= 5)
    assert len(target.calls) == 5, "only a few are unpacked at a time"
    going_on.set()
    until(lambda: bus.counts().completed == 31)


def test_the_manuals_rule_keeps_a_sessions_jobs_in_order_through_retries(bridge, start_bus, tmp_path):
    [text] = [text for language, text in blocks("guides/keep-jobs-in-order.md") if language == "toml"]
    route = tomllib.loads(text)["routes"]["accounts"]
    bus = bridge.use(start_bus(session_queues=["requests"]))
    for n, session in enumerate("aab"):
        bus.send(ServiceBusMessage(json.dumps({"n": n}), session_id=session, subject="Posted"))
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", clock=Clock()) as queue:
        bridge.settings |= {
            "BRIDGE_TARGET_URL": f"{queue.url}/v1/jobs",
            "SERVICEBUS_SESSIONS": route["sessions"],
        }
        bridge.drain(rules=route["rules"])
        first, other = sorted(queue.claim(), key=lambda job: job["args"]["entry"]["n"])
        queue.fail(first)
        assert (other["args"]["entry"], queue.claim()) == ({"n": 2}, [])
        queue.advance(3)
        assert [queue.run_next()["args"]["entry"]["n"] for _ in range(2)] == [0, 1]
