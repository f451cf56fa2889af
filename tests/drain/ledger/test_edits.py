"""A message gets one job, and a refusal stays a refusal, whatever is edited between its tries."""

import json

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.domain.verdict import Outcome
from tests.support.deliveries import deliver, lose_the_answer
from tests.support.target import Answer

pytestmark = pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)

BILL = {"kind": "bill", "args": "{payload}"}
PLAIN, RULES = {}, {"rules": [BILL]}
ENVELOPE = RULES | {"envelope": "cloudevents"}
BY_FIELD = {"BRIDGE_CORRELATION_FROM": "body.id"}


def event(name="a", message_id=None):
    body = {"type": "Placed", "source": "/shop", "id": f"event-{name}", "data": {"n": name}}
    ids = {"message_id": message_id or f"message-{name}", "correlation_id": f"order-{name}"}
    return ServiceBusMessage(json.dumps(body), **ids)


def outcomes(*arguments, **settings):
    return [verdict.outcome.value for verdict in deliver(*arguments, **settings)]


@pytest.mark.parametrize(
    ("before", "after"),
    [(RULES, PLAIN), (RULES, ENVELOPE), (ENVELOPE, RULES), (PLAIN, BY_FIELD), (BY_FIELD, ENVELOPE)],
)
def test_a_redelivery_is_recognised_whatever_was_edited(bridge, bus, target, database_url, before, after):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    bus.send(event(), event())
    assert outcomes(bridge, bus.active(), **before) == ["accepted", "duplicate"]
    bus.send(event("b"))
    assert outcomes(bridge, bus.active(), **after) == ["duplicate", "duplicate", "accepted"]


@pytest.mark.parametrize("after", [PLAIN, ENVELOPE, BY_FIELD])
def test_a_copy_with_the_same_message_id_is_recognised_too(bridge, bus, after):
    bus.send(event())
    assert outcomes(bridge, bus.active(), **RULES) == ["accepted"]
    bus.send(event(), event("b", message_id="message-a"))
    assert outcomes(bridge, bus.active()[1:], **after) == ["duplicate", "accepted"]


@pytest.mark.parametrize(("before", "after"), [(RULES, PLAIN), (ENVELOPE, BY_FIELD)])
def test_a_post_with_an_unknown_outcome_keeps_its_key_through_an_edit(bridge, bus, target, before, after):
    target.script = lambda call: Answer(502) if not target.calls else None
    bus.send(event())
    assert outcomes(bridge, bus.active(), **before) == ["failed"]
    assert outcomes(bridge, bus.active(), **after) == ["accepted"]
    assert len({call.headers["Idempotency-Key"] for call in target.calls}) == 1


def test_a_key_that_another_message_used_is_refused_after_an_outage_too(bridge, bus, queue_as_target):
    bodies = [{"kind": "k", "args": {"n": n}, "idempotency_key": "shared"} for n in (1, 2)]
    bus.send(*(ServiceBusMessage(json.dumps(each)) for each in bodies))
    first, second = bus.active()
    assert outcomes(bridge, [first]) == ["accepted"]
    lose_the_answer(bridge, lambda route: route.reader.read(second), arrives=False)
    [refused] = deliver(bridge, [second])
    assert (refused.reason, len(queue_as_target.jobs())) == ("Rejected422", 1)
    assert refused.description.startswith("idempotency_key:")


@pytest.mark.parametrize("field", [None, "idempotency_key"])
def test_our_queue_names_the_job_of_a_post_from_before_an_edit(bridge, bus, queue_as_target, field):
    bridge.settings |= {"BRIDGE_IDEMPOTENCY_FIELD": field} if field else {}
    bus.send(event())
    lose_the_answer(bridge, lambda route: route.reader.read(bus.active()[0]), **RULES)
    [verdict] = deliver(bridge, bus.active(), rules=[{"kind": "bill", "args": {"order": "{payload}"}}])
    [job] = queue_as_target.jobs()
    assert (verdict.outcome, verdict.job_id) == (Outcome.ACCEPTED, job["job_id"])
    assert verdict.status_urls == (f"/v1/jobs/{job['job_id']}",)
