"""Messages that jobs publish, from `current_job().publish` to the bus."""

import json
import uuid
from concurrent.futures import Future
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from cloudevents.core.bindings.amqp import AMQPMessage, from_structured
from cloudevents.core.formats.json import JSONFormat
from pydantic import BaseModel, SecretStr

from bridge import Client, InvalidJob
from bridge.drain.bus.message import read_request
from bridge.drain.settings import RequestSettings, load_destinations
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.running.running_job import RunningAttempt
from bridge.settings import SettingsError
from bridge.tracing.spans import remote
from bridge.tracing.trace_context import TraceContext
from bridge.worker.execution.job_to_run import JobToRun
from tests.drain.mapping.samples import TRACE
from tests.drain.test_routes_file import SAS
from tests.support.queue import RunningQueue
from tests.support.waiting import until

ROUTE = '[routes.r]\nqueue = "requests"\n'
GUID = "6f1c2d3e-0000-4000-8000-00000000abcd"


class Invoice(BaseModel):
    total: Decimal
    due: date
    tags: set[str]


INVOICE = Invoice(total=Decimal("10.50"), due=date(2030, 1, 31), tags={"b", "a"})
AS_JSON = {"total": "10.50", "due": "2030-01-31", "tags": ["a", "b"]}


@pytest.fixture
def queue(bridge, tmp_path):
    tokens = {"QUEUE_WORKER_TOKENS": "worker", "QUEUE_ADMIN_TOKENS": "admin"}
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", **tokens) as queue:
        queue.http.headers["Authorization"] = "Bearer admin"
        bridge.settings |= {
            "QUEUE_URL": queue.url,
            "QUEUE_TOKEN": "worker",
            "BRIDGE_ROUTES_FILE": "routes.toml",
        }
        with_destination()
        yield queue


@pytest.fixture
def attempts(queue):
    """Call it for a new job, and call what that gives for each of its attempts."""

    def ask(content):
        answer = Future()
        body = b'{"worker": "test", "asks": [%b]}' % content
        reply = queue.expect(200, "POST", "/v1/work", body, {"Authorization": "Bearer worker"})
        answer.set_result(json.dumps(reply["answers"][0]).encode())
        return answer

    with Client(queue.url, "worker") as client:

        def new_job(**fields):
            queue.add(**fields)
            claimed = JobToRun.read(json.dumps(queue.take()).encode())
            claimed.span = remote(TraceContext(claimed.traceparent))
            return lambda: RunningAttempt(claimed, WorkerAccess(client, print, ask)).job

        yield new_job


def with_destination(keys="", more=""):
    Path("routes.toml").write_text(f'{ROUTE}[destinations.invoices]\nqueue = "invoices"\n{keys}\n{more}')


def body_of(message):
    return json.loads(b"".join(message.body))


def arrived(bus, count, entity="invoices"):
    until(lambda: len(bus.active(entity)) >= count, lambda: f"{count} in {bus.counts(entity)}")
    return bus.active(entity)


def messages(queue, **filters):
    return queue.jobs(queue="sbridge.messages", **filters)


def test_a_message_arrives_once_with_all_that_it_was_given(bridge, bus, queue, attempts):
    attempt = attempts(correlation_id="order-7", traceparent=TRACE)
    properties = {"small": 1, "large": 2**40, "flag": True, "share": 0.5, "day": date(2030, 1, 31)}
    for number in range(2):
        job = attempt()
        stored = job.publish("invoices", INVOICE, type="Issued", properties=properties, session_id="s")
        job.publish("invoices", {"attempt": number}, type="Noted", session_id="s", step="note")
    bridge.start()
    first, second = arrived(bus, 2)
    until(lambda: len(messages(queue, status="succeeded")) == len(messages(queue)) == 2)
    assert (body_of(first), body_of(second)) == (AS_JSON, {"attempt": 0})
    ids = (first.message_id, first.subject, first.correlation_id, first.session_id, first.content_type)
    assert ids == (stored.job_id, "Issued", "order-7", "s", "application/json")
    sent = {name.decode(): value for name, value in first.application_properties.items()}
    traced = dict.fromkeys(["traceparent", "Diagnostic-Id"], TRACE.encode())
    assert sent == properties | {"day": b"2030-01-31"} | traced


def test_a_cloudevent_is_read_by_the_official_sdk(bridge, bus, attempts):
    with_destination('envelope = "cloudevents"\nsource = "/billing"')
    stored = attempts(traceparent=TRACE)().publish("invoices", INVOICE, type="shop.issued")
    bridge.start()
    [message] = arrived(bus, 1)
    amqp = AMQPMessage({"content-type": message.content_type}, {}, b"".join(message.body))
    event = from_structured(amqp, JSONFormat())
    assert (event.get_id(), event.get_source(), event.get_type()) == (
        stored.job_id,
        "/billing",
        "shop.issued",
    )
    assert (event.get_data(), event.get_extension("traceparent")) == (AS_JSON, TRACE)
    assert event.get_time().tzinfo


@pytest.mark.parametrize(("correlation", "inside"), [(GUID, GUID), ("order-7", None)])
def test_masstransits_ids_are_guids(bridge, bus, attempts, correlation, inside):
    with_destination('envelope = "masstransit"')
    attempts(correlation_id=correlation)().publish("invoices", {}, type="Shop:Issued", properties={"a": 1})
    bridge.start()
    [message] = arrived(bus, 1)
    body = body_of(message)
    assert body["messageId"] == str(uuid.UUID(message.message_id))
    assert (body["messageType"], body["headers"]) == (["urn:message:Shop:Issued"], {"a": 1})
    assert (body.get("correlationId"), message.content_type) == (inside, "application/vnd.masstransit+json")


@pytest.mark.parametrize("envelope", ["none", "cloudevents", "masstransit"])
def test_a_route_reads_what_a_destination_writes(bridge, bus, attempts, envelope):
    with_destination(f'envelope = "{envelope}"\n' + 'source = "/s"' * (envelope == "cloudevents"))
    attempts(correlation_id=GUID, traceparent=TRACE)().publish("invoices", INVOICE, type="Shop:Issued")
    bridge.start()
    reader = RequestSettings.load(envelope=envelope, rules=[{"kind": "{type}", "args": "{payload}"}])
    request = read_request(*arrived(bus, 1), "scope", reader)
    assert json.loads(request.content) == {"kind": "Shop:Issued", "args": AS_JSON}
    assert (request.correlation, request.trace_headers) == (GUID, {"traceparent": TRACE})


def test_each_jobs_messages_leave_in_order_with_two_bridges_on_a_strict_bus(bridge, bus, attempts):
    jobs = [attempts()() for _ in range(4)]
    bridge.start()
    bridge.start()
    for number in range(10):
        for job in jobs:
            job.publish("invoices", number, type="Counted", session_id=job.job_id)
    found = arrived(bus, 40)
    for job in jobs:
        assert [body_of(each) for each in found if each.session_id == job.job_id] == list(range(10))


@pytest.mark.bus(max_message_bytes=4000, session_queues=["invoices"], partitions=1)
def test_one_that_can_never_be_sent_fails_and_holds_up_no_other(bridge, bus, queue, attempts):
    job, other = attempts()(), attempts()()
    job.publish("invoices", "x" * 5000, type="Large", session_id="s")
    job.publish("invoices", 1, type="WithoutSession")
    job.publish("invoices", 1, type="Good", session_id="s")
    for _ in range(2):
        other.publish("invoices", 1, type="Good", session_id="t")
    bridge.start()
    until(lambda: len(messages(queue, status="succeeded")) == 3)
    large, without_session = messages(queue, status="failed")
    assert (large["error_type"], bus.counts("invoices").active) == ("MessageSizeExceededError", 3)
    assert "session" in without_session["error"].lower()


@pytest.mark.bus(auto_create=False, queues=["requests", "other"])
def test_an_outage_delays_only_its_own_destination(bridge, bus, queue, attempts):
    with_destination(more='[destinations.other]\nqueue = "other"')
    job = attempts()()
    stuck = job.publish("invoices", 1, type="T").job_id
    job.publish("other", 2, type="T")
    bridge.start()
    arrived(bus, 1, "other")
    until(lambda: "no entity invoices" in str(queue.job(stuck)["reason"]))
    bus.local._call(lambda: bus.local._namespace.declare("invoices"))
    assert [body_of(each) for each in arrived(bus, 1)] == [1]


def test_a_single_tick_sends_what_waits(bus, queue, attempts, sbridge, bridge):
    job = attempts()()
    for number in range(3):
        job.publish("invoices", number, type="T", session_id="s")
    sbridge.settings = bridge.settings | {"BRIDGE_ROUTES_FILE": Path("routes.toml").absolute()}
    assert "check QUEUE_TOKEN" in sbridge.run("drain", QUEUE_TOKEN="wrong", code=75).stderr
    sbridge.run("drain")
    assert [body_of(each) for each in bus.active("invoices")] == [0, 1, 2]
    assert len(messages(queue, status="succeeded")) == 3


@pytest.mark.parametrize(
    ("body", "fields", "cause"),
    [
        (object(), {}, "body: not JSON"),
        (float("nan"), {}, "body: not JSON"),
        ({"key": SecretStr("hush")}, {}, "a secret"),
        ({}, {"properties": {"a": {"b": 1}}}, "properties.a"),
    ],
)
def test_what_cannot_be_a_message_is_refused_by_name(attempts, body, fields, cause):
    with pytest.raises(InvalidJob, match=cause):
        attempts()().publish("invoices", body, type="T", **fields)


@pytest.mark.parametrize(
    ("keys", "mistake"),
    [
        ("", "set either queue or topic"),
        ('queue = "a"\ntopic = "b"', "set either queue or topic"),
        ('topic = "a b"', "topic: give the name of one entity"),
        ('topic = "a/subscriptions/b"', "topic: a subscription"),
        ('topic = "a"\nenvelope = "cloudevents"', "source: a CloudEvent needs"),
        ('topic = "a"\nenvelope = "eventgrid"', "envelope: use none or cloudevents or masstransit"),
        ('topic = "a"\nsubscription = "b"', "unknown key 'subscription'"),
        ('topic = "a"\nconnection_string = "hush"', "connection_string: it should read"),
    ],
)
def test_a_mistake_stops_the_start_with_its_place(keys, mistake):
    Path("routes.toml").write_text(f"{ROUTE}[destinations.out]\n{keys}")
    with pytest.raises(SettingsError, match=f"routes.toml: destination out: {mistake}") as raised:
        load_destinations(Path("routes.toml"), SERVICEBUS_CONNECTION_STRING=SAS)
    assert "hush" not in str(raised.value)
