import pytest
from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusMessage
from azure.servicebus.exceptions import (
    OperationTimeoutError,
    ServiceBusError,
    SessionCannotBeLockedError,
    SessionLockLostError,
)

from bridge.localbus.amqp.definitions import SENDER, Attach, Detach, TargetTerminus, Transfer
from bridge.localbus.protocol.receiver_links import SESSION_FILTER
from tests.localbus.clients import bodies
from tests.support.waiting import until


@pytest.fixture
def bus(start_bus):
    return start_bus(session_queues=["requests"])


def send(bus, *names):
    """`a1` goes to session `a`."""
    bus.send(*(ServiceBusMessage(name, session_id=name[0]) for name in names))


def test_each_receiver_gets_the_oldest_free_session_in_strict_order(bus, sdk):
    send(bus, "b1", "a1", "b2", "a2")
    first, second = (sdk.receiver(bus, session_id=NEXT_AVAILABLE_SESSION) for _ in range(2))
    first.abandon_message(first.take()[0])

    assert bodies(second.take(2)) == ["a1", "a2"]
    assert [(str(m), m.delivery_count) for m in first.take(2)] == [("b1", 1), ("b2", 0)]
    assert (first.session_id, second.session_id) == ("b", "a")
    assert bodies(second.peek_messages(9, sequence_number=1)) == ["a1", "a2"]


def test_waiting_for_a_session_ends_at_the_clients_timeout(bus, sdk):
    with pytest.raises(OperationTimeoutError, match="No session"):
        sdk.receiver(bus, session_id=NEXT_AVAILABLE_SESSION, max_wait_time=0.1).peek_messages()


def test_a_waiting_receiver_gets_a_session_that_comes_later(bus, raw):
    client = raw(bus).attach(filter={SESSION_FILTER: None})
    client.send(Attach(name="barrier", handle=1, role=SENDER, target=TargetTerminus(address="other")))
    assert client.until(Attach)[-1].name == "barrier"
    send(bus, "a1")
    assert client.until(Attach)[-1].source.filter == {SESSION_FILTER: "a"}


def test_a_named_session_has_one_receiver_until_it_closes_at_no_cost(bus, sdk):
    send(bus, "a1", "b1")
    holder = sdk.receiver(bus, session_id="b")
    holder.take()
    with pytest.raises(SessionCannotBeLockedError):
        sdk.receiver(bus, session_id="b").take()
    holder.close()
    until(lambda: bus.counts().locked == 0)
    assert [(str(m), m.delivery_count) for m in sdk.receiver(bus, session_id="b").take()] == [("b1", 0)]


def test_renewing_the_session_keeps_its_messages_locked_and_expiry_costs_a_delivery(bus, sdk, clock):
    send(bus, "a1", "a2")
    receiver = sdk.receiver(bus, session_id="a")
    first, second = receiver.take(2)
    clock.now += 59
    assert receiver.session.renew_lock().timestamp() == clock.now + 60
    clock.now += 59
    receiver.complete_message(first)
    clock.now += 1
    with pytest.raises(SessionLockLostError):
        receiver.complete_message(second)
    assert [(str(m), m.delivery_count) for m in bus.active()] == [("a2", 1)]


def test_a_cut_connection_holds_its_session_until_the_lock_expires(bus, raw, clock):
    send(bus, "a1")
    assert isinstance(raw(bus).attach(filter={SESSION_FILTER: "a"}).flow(1)[-2], Transfer)
    bus.drop_connections()
    refusal = raw(bus).attach(filter={SESSION_FILTER: "a"}).until(Detach)[-1]
    assert refusal.error.condition == "com.microsoft:session-cannot-be-locked"
    clock.now += 60
    assert isinstance(raw(bus).attach(filter={SESSION_FILTER: "a"}).flow(1)[-2], Transfer)


def test_an_expired_session_is_detached_only_once_it_would_get_a_message(bus, raw, clock):
    client = raw(bus).attach(filter={SESSION_FILTER: "a"})
    client.flow(1)
    clock.now += 60
    assert not any(isinstance(performative, Detach) for performative in client.flow(1))
    send(bus, "a1")
    assert client.until(Detach)[-1].error.condition == "com.microsoft:session-lock-lost"
    assert bus.counts().deliveries == 0


def test_sessions_and_their_absence_do_not_mix(bus, sdk):
    with pytest.raises(
        ServiceBusError, match="requires sessions to create a non-sessionful message receiver"
    ):
        sdk.receiver(bus).take()
    with pytest.raises(ServiceBusError, match="does not require sessions"):
        sdk.receiver(bus, "plain", session_id="a").take()
    with pytest.raises(ServiceBusError, match="SessionId was not set"):
        sdk.sender(bus).send_messages(ServiceBusMessage("no session"))


def test_a_session_subscription_dead_letters_a_message_with_no_session(start_bus, sdk):
    bus = start_bus(session_queues=["events/subscriptions/ordered"])
    bus.send("stray", ServiceBusMessage("a1", session_id="a"), entity="events")
    assert bodies(sdk.receiver(bus, "events/ordered", session_id=NEXT_AVAILABLE_SESSION).take()) == ["a1"]
    assert bodies(sdk.receiver(bus, "events/ordered", sub_queue="deadletter").take()) == ["stray"]
