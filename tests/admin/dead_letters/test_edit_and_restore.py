import json
import uuid
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from bridge.admin.dead_letters.editing import edited_request
from bridge.drain.bus.message import read_request
from tests.admin.helpers import bury, dead_counts, numbered
from tests.support.bridge import message
from tests.support.target import Answer

pytestmark = pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)

EVENT = {"type": "t", "source": "/shop", "id": "7", "data": {}}
# As version 0.1.0 wrote it, without the sections that are not sent again.
RELEASED = {
    "sequence_number": 4,
    "message_id": None,
    "correlation_id": "1893456000000-4",
    "enqueued_at": "2030-01-01 00:00:00+00:00",
    "reason": "Rejected400",
    "body_type": "data",
    "body": '{"n": 1.10}',
    "properties": None,
    "application_properties": {"DeadLetterReason": "Rejected400"},
}


@pytest.mark.parametrize(("source", "correlation"), [("message_id", "m1"), ("body.n", "1")])
def test_an_edit_keeps_the_correlation_and_makes_one_job(cli, bridge, bus, target, source, correlation):
    bridge.settings["BRIDGE_CORRELATION_FROM"] = source
    bury(bus, "Rejected422", *numbered([1, 1]))
    Path("fixed.json").write_text('{"n": 2}\r\n', "utf-16")
    edit = ("dlq", "replay", "--id", "m1", "--body", "fixed.json", "--json")
    assert "2 dead letters have that id" in cli(*edit, fails=True).error
    first = cli(*edit, "--sequence-number", 1).json
    assert json.loads(Path(first["backup"]).read_text())["body"] == '{"n": 1}'
    assert (first["accepted"], cli(*edit).json["duplicates"]) == (1, 1)
    assert "no dead letter matches" in cli(*edit, fails=True).error
    assert [(call.body, call.headers["X-Correlation-Id"]) for call in target.calls] == [
        ({"n": 2}, correlation)
    ]


def test_an_edit_that_cannot_work_changes_nothing(cli, bus, target):
    bury(bus, "Rejected422", *numbered([1]))
    edit = ("dlq", "replay", "--id", "m1", "--body")
    assert "is not JSON" in cli(*edit, "{oops", fails=True).error
    assert "name it with --id" in cli("dlq", "replay", "--body", "{}", fails=True).error
    Path("taken").touch()
    assert "File exists" in cli(*edit, "{}", "--backup", "taken", fails=True).error
    assert (target.calls, dead_counts(bus).deliveries) == ([], 0)
    target.script = lambda call: Answer(422)
    assert "not accepted" in cli(*edit, "{}", fails=True).error
    assert [str(each) for each in bus.dead()] == ['{"n": 1}']


def test_an_edited_request_is_known_by_the_id_that_a_resend_would_have(bridge, bus):
    bus.send(ServiceBusMessage(json.dumps(EVENT)), ServiceBusMessage("{oops", message_id="m"), message(5))
    event, broken, resend = bus.active()
    settings = bridge.load(envelope="cloudevents", BRIDGE_IDEMPOTENCY_FIELD="key")
    edited = edited_request(event, json.dumps(EVENT | {"id": "8", "data": {"a": 1}}).encode(), settings)
    assert (edited.id, edited.correlation) == (read_request(event, settings.scope, settings).id, "7")
    assert json.loads(edited.content) == {"a": 1, "key": edited.key}

    settings = bridge.load(BRIDGE_CORRELATION_FROM="body.n,message_id")
    repaired = edited_request(broken, b'{"n": 5}', settings)
    assert (repaired.key, repaired.correlation) == (read_request(resend, settings.scope, settings).key, "m")


def test_a_backup_is_sent_as_it_was(cli, bus):
    values = {"text": "é", "flag": True, "part": 1.5, "id": uuid.uuid4(), "raw": bytearray(b"\xff"), "n": 1}
    values["long"] = {"TYPE": "LONG", "VALUE": 2**40}
    ids = {"message_id": uuid.uuid4(), "correlation_id": 7, "subject": "Placed", "group_id": "s"}
    bury(
        bus,
        "Any",
        AmqpAnnotatedMessage(data_body=b"\xff\x00", properties=ids, application_properties=values),
        AmqpAnnotatedMessage(value_body={"k": ["v", {"a": 1}]}, properties={"message_id": "v"}),
        AmqpAnnotatedMessage(sequence_body=[[1, "a"], [2]], properties={"message_id": "s"}),
    )

    def parts(each):
        body = each.body if each.body_type.value == "value" else list(each.body)
        own = {
            k: v for k, v in (each.application_properties or {}).items() if not k.startswith(b"DeadLetter")
        }
        return body, own, dict(each.raw_amqp_message.properties.items()) | {"absolute_expiry_time": None}

    before = list(map(parts, bus.dead()))
    cli("dlq", "purge", "--yes", "--backup", "saved")
    assert cli("send", "--from-backup", "saved", "--json").json["sent"] == 3
    assert list(map(parts, bus.active())) == before
    assert bus.active()[0].dead_letter_reason is None


def test_a_released_backup_sent_twice_runs_each_job_once_even_without_ids(cli, bridge, bus, target):
    Path("saved").write_text(json.dumps(RELEASED) + "\r\n\r\n", "utf-16")
    for _ in range(2):
        cli("send", "--from-backup", "saved")
    assert bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=2)["completed"] == 2
    assert [call.content for call in target.calls] == [b'{"n": 1.10}']


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"body": ', "line 2, column 9 is not JSON"),
        ('{"n": 1}', "line 2 is not a saved message"),
        (json.dumps(RELEASED | {"body": {"n": 1}}), "line 2: body must be a string"),
    ],
)
def test_nothing_is_sent_from_a_backup_with_a_bad_line(cli, bus, line, cause):
    Path("saved").write_text(f"{json.dumps(RELEASED)}\n{line}\n")
    assert cause in cli("send", "--from-backup", "saved", fails=True).error
    assert bus.active() == []


@pytest.mark.bus(partitions=1, duplicate_detection_seconds=600)
def test_messages_that_duplicate_detection_drops_are_reported(cli, bridge, bus, target):
    target.script = lambda call: Answer(422)
    bus.send(*numbered([1, 2]))
    bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=2)
    cli("dlq", "purge", "--yes", "--backup", "saved")
    with Path("saved").open("a") as saved:
        saved.write(json.dumps(RELEASED))
    assert "2 of 3 did not arrive" in cli("send", "--from-backup", "saved", fails=True).error
    elsewhere = cli("send", "--from-backup", "saved", BRIDGE_DATABASE_URL="sqlite:///other.db")
    assert "2 of 3 could not be found" in elsewhere.stderr


@pytest.mark.bus(partitions=1, duplicate_detection_seconds=600)
def test_a_dropped_message_that_already_has_its_job_is_not_reported(cli, bridge, bus):
    Path("saved").write_text(json.dumps(RELEASED))
    assert cli("send", "--from-backup", "saved").stderr == ""
    bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=1)
    assert (cli("send", "--from-backup", "saved").stderr, bus.active()) == ("", [])


def test_show_names_the_session_and_says_each_thing_once(cli, bus):
    sent = ServiceBusMessage("{}", message_id="m1", correlation_id="order-7", session_id="north")
    bury(bus, "Rejected422", sent)
    shown = cli("dlq", "show", "m1").stdout
    assert ["session", "north"] in map(str.split, shown.splitlines())
    assert [shown.count(word) for word in ("m1", "order-7", "Rejected422")] == [1, 1, 1]


def test_a_backup_goes_to_another_route_only_once_that_is_confirmed(cli, bridge, bus):
    Path("routes.toml").write_text('[routes]\norders = { queue = "requests" }\nuploads = { queue = "blobs" }')
    Path("renamed.toml").write_text('[routes]\nsales = { queue = "requests" }')
    bury(bus, "Any", *numbered([1]))
    cli("dlq", "purge", "--yes", "--backup", "saved", "--routes", "routes.toml", "--route", "orders")
    send = ("send", "--from-backup", "saved")
    uploads = (*send, "--routes", "routes.toml", "--route", "uploads")
    refusal = cli(*uploads, fails=True).error
    assert "from the route orders (requests)" in refusal and "uploads (blobs)" in refusal
    assert "--yes" in cli(*send, "--routes", "renamed.toml", fails=True).error
    assert "--yes" in cli(*send, SERVICEBUS_REQUEST_QUEUE="blobs", fails=True).error
    assert bus.active() == []
    cli(*uploads, "--yes")
    cli(*send)
    assert (len(bus.active("blobs")), len(bus.active())) == (1, 1)


def test_a_backup_sent_twice_makes_one_job_of_a_message_that_lacks_its_ids_field(cli, bridge, bus, target):
    bridge.settings["BRIDGE_CORRELATION_FROM"] = "payload.id"
    bury(bus, "Any", *numbered([1]))
    cli("dlq", "purge", "--yes", "--backup", "saved")
    for _ in range(2):
        cli("send", "--from-backup", "saved")
    assert (bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=2)["completed"], target.posted()) == (2, [1])
