"""Locks, delivery counts and dead letters."""

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import MessageLockLostError, ServiceBusError

from bridge.localbus import EntityCounts
from tests.localbus.clients import bodies
from tests.support.waiting import until


def test_an_abandoned_message_returns_at_the_head_until_its_deliveries_are_spent(start_bus, sdk):
    bus = start_bus(max_delivery_count=3)
    bus.send("poison", "next")
    receiver = sdk.receiver(bus)
    for count in range(3):
        (message,) = receiver.take()
        assert (str(message), message.delivery_count) == ("poison", count)
        receiver.abandon_message(message)

    assert [(m.dead_letter_reason, m.delivery_count) for m in bus.dead()] == [("MaxDeliveryCountExceeded", 3)]
    assert bus.counts() == EntityCounts(
        active=1, locked=0, dead_lettered=1, completed=0, deliveries=3, abandoned=3
    )


def test_a_lock_lasts_one_period_from_its_last_renewal(bus, sdk, clock):
    bus.send("renewed", "left")
    receiver = sdk.receiver(bus)
    renewed, _ = receiver.take(2)
    clock.now += 59
    assert receiver.renew_message_lock(renewed).timestamp() == clock.now + 60
    clock.now += 59
    assert [m.delivery_count for m in bus.active()] == [0, 1]
    clock.now += 1
    assert [m.delivery_count for m in bus.active()] == [1, 1]


def test_an_expired_lock_can_be_neither_settled_nor_renewed(bus, sdk, clock):
    bus.send("a", "b")
    receiver = sdk.receiver(bus)
    first, second = receiver.take(2)
    clock.now += 60
    with pytest.raises(MessageLockLostError):
        receiver.complete_message(first)
    with pytest.raises(MessageLockLostError):
        receiver.renew_message_lock(second)
    assert (bus.counts().active, bus.counts().completed) == (2, 0)


@pytest.mark.parametrize("ending", ["closed", "cut"])
def test_locks_outlive_their_link(bus, sdk, clock, ending):
    bus.send("held", "free")
    receiver = sdk.receiver(bus)
    receiver.take()
    receiver.close() if ending == "closed" else bus.drop_connections()

    successor = sdk.receiver(bus)
    assert bodies(successor.take()) == ["free"]
    clock.now += 60
    assert [(str(m), m.delivery_count) for m in successor.take()] == [("held", 1)]


def test_what_leftover_credit_locked_is_released_uncounted_on_close(bus, sdk):
    bus.send("wanted")
    receiver = sdk.receiver(bus)
    receiver.complete_message(receiver.receive_messages(10)[0])
    bus.send("unseen")
    until(lambda: bus.counts().locked == 1)
    receiver.close()
    until(lambda: bus.counts().locked == 0)
    assert [m.delivery_count for m in bus.active()] == [0]


def test_another_receiver_settles_by_lock_token(bus, sdk):
    bus.send("a", "b", "c")
    completed, abandoned, dead = sdk.receiver(bus).take(3)
    other = sdk.receiver(bus)
    other.peek_messages()  # opens it
    other.complete_message(completed)
    other.abandon_message(abandoned)
    other.dead_letter_message(dead, "Why", "In words")
    assert bus.counts() == EntityCounts(
        active=1, locked=0, dead_lettered=1, completed=1, deliveries=3, abandoned=1
    )
    assert [(m.dead_letter_reason, m.dead_letter_error_description) for m in bus.dead()] == [
        ("Why", "In words")
    ]


def test_a_dead_letter_keeps_its_reason_and_stays_until_completed(start_bus, sdk):
    bus = start_bus(max_delivery_count=1)
    bus.send(ServiceBusMessage("bad", correlation_id="c", application_properties={"own": 1}))
    receiver, dead_letters = sdk.receiver(bus), sdk.receiver(bus, sub_queue="deadletter")
    receiver.dead_letter_message(receiver.take()[0], "Rejected400", "détail")

    (dead,) = dead_letters.peek_messages()
    assert (dead.dead_letter_reason, dead.dead_letter_error_description) == ("Rejected400", "détail")
    assert (str(dead), dead.correlation_id, dead.application_properties[b"own"]) == ("bad", "c", 1)
    for _ in range(3):
        dead_letters.abandon_message(dead_letters.take()[0])
    (dead,) = dead_letters.take()
    assert dead.delivery_count == 0
    dead_letters.complete_message(dead)
    assert bus.dead() == []


def test_deferring_and_dead_lettering_twice_are_refused_by_name(start_bus, sdk):
    bus = start_bus(max_delivery_count=1)
    bus.send("a", "b")
    receiver, dead_letters = sdk.receiver(bus), sdk.receiver(bus, sub_queue="deadletter")
    first, second = receiver.take(2)
    receiver.abandon_message(first)
    with pytest.raises(ServiceBusError, match="does not defer"):
        receiver.defer_message(second)
    with pytest.raises(ServiceBusError, match="cannot be dead-lettered"):
        dead_letters.dead_letter_message(dead_letters.take()[0])
    assert (bodies(bus.active()), bodies(bus.dead())) == (["b"], ["a"])
