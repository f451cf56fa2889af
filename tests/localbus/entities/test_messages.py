"""Sending, receiving and peeking."""

import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import ServiceBusMessage, ServiceBusMessageState
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.exceptions import MessageSizeExceededError

from bridge.localbus import EntityCounts
from tests.localbus.clients import bodies
from tests.support.bus import encoded


def test_single_and_batched_messages_arrive_in_order(bus, sdk, clock):
    sender, receiver = sdk.sender(bus), sdk.receiver(bus)
    sender.send_messages(ServiceBusMessage("a"))
    sender.send_messages([ServiceBusMessage("b"), ServiceBusMessage("c")])

    messages = receiver.take(3)

    assert [(m.sequence_number, str(m), m.delivery_count) for m in messages] == [
        (1, "a", 0),
        (2, "b", 0),
        (3, "c", 0),
    ]
    assert messages[0].enqueued_time_utc.timestamp() == clock.now
    assert messages[0].locked_until_utc.timestamp() == clock.now + 60
    receiver.complete_message(messages[1])
    assert bus.counts() == EntityCounts(
        active=2, locked=2, dead_lettered=0, completed=1, deliveries=3, abandoned=0
    )


def test_a_message_of_20_mib_arrives_whole(bus, sdk):
    body = random.Random(0).randbytes(20 * 2**20)
    sdk.sender(bus).send_messages(ServiceBusMessage(body))
    assert b"".join(sdk.receiver(bus).take()[0].body) == body


def test_a_message_past_the_size_limit_is_refused(start_bus, sdk):
    bus = start_bus(max_message_bytes=100_000)
    sender = sdk.sender(bus)
    with pytest.raises(MessageSizeExceededError, match="limit is 100000"):
        sender.send_messages(ServiceBusMessage(bytes(200_000)))
    sender.send_messages(ServiceBusMessage("small"))
    assert bodies(bus.active()) == ["small"]


@pytest.mark.parametrize(
    "body",
    [{"data_body": [b"\x00\xff", b"more"]}, {"value_body": {"a": [1, 2.5]}}, {"sequence_body": [1, "x"]}],
)
def test_all_but_the_header_and_annotations_stays_byte_for_byte(bus, body):
    typed = {"text": "é", "int": -7, "id": uuid.uuid4(), "at": datetime.now(UTC), "nothing": None}
    properties = {"message_id": 2**63 + 1, "correlation_id": b"\xff"}
    bare = encoded(AmqpAnnotatedMessage(**body, properties=properties, application_properties=typed))
    bus.local.send("requests", [bare])
    assert bus.peek("requests")[0].endswith(bare)


def test_receive_and_delete_leaves_nothing_behind(bus, sdk):
    bus.send("a", "b")
    assert bodies(sdk.receiver(bus, receive_mode="receiveanddelete").take(2)) == ["a", "b"]
    assert (bus.counts().active, bus.counts().deliveries) == (0, 2)


def test_peek_pages_through_locked_and_free_messages_at_no_cost(bus, sdk):
    bus.send(*range(1, 301))
    receiver = sdk.receiver(bus)
    completed, _locked = receiver.take(2)
    receiver.complete_message(completed)

    assert bodies(receiver.peek_messages(1000, sequence_number=1)) == bodies(range(2, 252))
    assert bodies(receiver.peek_messages(1000)) == bodies(range(252, 301))
    assert receiver.peek_messages(1000) == []
    assert bus.counts().deliveries == 2


def test_a_page_of_large_messages_is_short(bus, sdk):
    bus.send(*[bytes(3 * 2**20)] * 3)
    assert len(sdk.receiver(bus).peek_messages(3)) == 2


def test_a_scheduled_message_waits_for_its_time_unless_cancelled(bus, sdk, clock):
    sender, receiver = sdk.sender(bus), sdk.receiver(bus)
    soon = datetime.fromtimestamp(clock.now + 10, UTC)
    _, second = sender.schedule_messages([ServiceBusMessage("kept"), ServiceBusMessage("cancelled")], soon)
    sender.cancel_scheduled_messages(second)

    assert [(str(m), m.state) for m in receiver.peek_messages(9)] == [
        ("kept", ServiceBusMessageState.SCHEDULED)
    ]
    assert bus.counts().active == 0
    clock.now += 10
    (message,) = receiver.take()
    assert (str(message), message.state, message.sequence_number) == (
        "kept",
        ServiceBusMessageState.ACTIVE,
        3,
    )


@pytest.mark.parametrize(("option", "reasons"), [(False, []), (True, ["TTLExpiredException"])])
def test_an_expired_message_is_dropped_or_dead_lettered(start_bus, clock, option, reasons):
    bus = start_bus(dead_letter_on_expiry=option)
    bus.send(ServiceBusMessage("brief", time_to_live=timedelta(seconds=5)), "lasting")
    clock.now += 4
    assert bodies(bus.active()) == ["brief", "lasting"]
    clock.now += 1
    assert bodies(bus.active()) == ["lasting"]
    assert [message.dead_letter_reason for message in bus.dead()] == reasons


def test_a_message_does_not_expire_while_it_is_locked(start_bus, sdk, clock):
    bus = start_bus(dead_letter_on_expiry=True)
    bus.send(*(ServiceBusMessage(body, time_to_live=timedelta(seconds=5)) for body in "ab"))
    receiver = sdk.receiver(bus)
    first, second = receiver.take(2)
    clock.now += 10
    receiver.complete_message(first)
    receiver.abandon_message(second)
    assert (bodies(bus.active()), bodies(bus.dead())) == ([], ["b"])


def test_a_message_with_no_id_is_given_one_and_keeps_its_other_properties(bus):
    bus.send(
        AmqpAnnotatedMessage(data_body=b"x"),
        AmqpAnnotatedMessage(data_body=b"x", properties={"subject": "s"}),
    )
    bare, with_subject = bus.active()
    assert len({bare.message_id, with_subject.message_id, None}) == 3
    assert with_subject.subject == "s"


def test_delivery_annotations_are_kept_and_name_the_lock(bus, sdk):
    bus.send(AmqpAnnotatedMessage(data_body=b"x", delivery_annotations={"hop": 1}))
    (message,) = sdk.receiver(bus).take()
    assert message.raw_amqp_message.delivery_annotations == {
        b"hop": 1,
        b"x-opt-lock-token": message.lock_token,
    }
