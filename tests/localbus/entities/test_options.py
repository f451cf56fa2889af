"""Forwarded dead letters, duplicate detection and counted releases."""

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from bridge.errors import BridgeError
from bridge.localbus.amqp.definitions import RECEIVER, Disposition, ReleasedOutcome
from tests.localbus.clients import bodies


def test_dead_letters_are_forwarded_and_their_queue_refuses_receivers(start_bus, sdk):
    bus = start_bus(forward_dead_letters={"requests": "errors"})
    bus.send("x")
    receiver = sdk.receiver(bus)
    receiver.dead_letter_message(receiver.take()[0], reason="Bad")

    (forwarded,) = sdk.receiver(bus, "errors").take()
    assert (forwarded.dead_letter_reason, forwarded.dead_letter_source, bus.dead()) == ("Bad", "requests", [])
    with pytest.raises(ServiceBusError, match="auto-forwarding enabled"):
        sdk.receiver(bus, sub_queue="deadletter").peek_messages()


def test_forwarding_in_a_loop_is_refused_or_ends(start_bus):
    with pytest.raises(BridgeError, match="to itself"):
        start_bus(forward_dead_letters={"requests": "Requests"})
    ordered = "events/subscriptions/ordered"
    bus = start_bus(session_queues=[ordered], forward_dead_letters={ordered: "events"})
    bus.send("no session", entity="events")
    assert bodies(bus.dead(ordered)) == ["no session"]


def test_a_repeated_id_is_dropped_within_the_window_even_after_completion(start_bus, sdk, clock):
    bus = start_bus(duplicate_detection_seconds=600)
    sender, receiver = sdk.sender(bus), sdk.receiver(bus)
    sender.send_messages(ServiceBusMessage("first", message_id="a"))
    receiver.complete_message(receiver.take()[0])
    clock.now += 599
    sender.send_messages([ServiceBusMessage("repeat", message_id="a"), ServiceBusMessage("other")])
    clock.now += 1
    sender.send_messages(ServiceBusMessage("later", message_id="a"))
    assert bodies(bus.active()) == ["other", "later"]


@pytest.mark.parametrize(("partitions", "kept"), [(1, 1), (2, 2)])
def test_the_partition_key_tells_duplicates_apart_only_with_partitions(start_bus, partitions, kept):
    bus = start_bus(duplicate_detection_seconds=600, partitions=partitions)
    bus.send(*(ServiceBusMessage("x", message_id="a", partition_key=key) for key in "kkl"))
    assert bus.counts().active == kept


@pytest.mark.parametrize("counted", [False, True])
def test_a_release_raises_the_delivery_count_only_if_asked(start_bus, raw, counted):
    bus = start_bus(count_releases=counted)
    bus.send("x")
    client = raw(bus).attach()
    client.flow(1)
    client.send(Disposition(role=RECEIVER, first=0, state=ReleasedOutcome()))
    client.until(Disposition)
    assert bus.active()[0].delivery_count == int(counted)
