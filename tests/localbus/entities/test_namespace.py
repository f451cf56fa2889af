"""Topics, unknown names and keys."""

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import (
    MessagingEntityNotFoundError,
    ServiceBusAuthenticationError,
    ServiceBusAuthorizationError,
    ServiceBusError,
)

from tests.localbus.clients import bodies


def test_each_subscription_gets_its_own_copy_from_when_it_is_first_named(start_bus, sdk):
    bus = start_bus(subscriptions=["events/declared"])
    sender, late = sdk.sender(bus, "Events", kind="topic"), sdk.receiver(bus, "events/late")
    sender.send_messages(ServiceBusMessage("before"))
    assert late.peek_messages() == []
    sender.send_messages(ServiceBusMessage("after"))

    late.dead_letter_message(late.take()[0])

    assert bodies(bus.dead("events/subscriptions/late")) == ["after"]
    assert bodies(bus.active("events/subscriptions/declared")) == ["before", "after"]


def test_a_topic_is_only_sent_to_and_a_subscription_only_received_from(start_bus, sdk):
    bus = start_bus(subscriptions=["events/all"])
    with pytest.raises(ServiceBusError, match="is a topic"):
        sdk.receiver(bus, "events").take()
    for name in ("events/subscriptions/all", "requests/$DeadLetterQueue"):
        with pytest.raises(ServiceBusError, match="cannot be sent to"):
            sdk.sender(bus, name).send_messages(ServiceBusMessage("x"))


def test_without_auto_create_only_declared_entities_exist(start_bus, sdk):
    bus = start_bus(auto_create=False, queues=["requests"])
    assert sdk.receiver(bus).peek_messages() == []
    with pytest.raises(MessagingEntityNotFoundError, match="typo"):
        sdk.receiver(bus, "typo").take()
    with pytest.raises(MessagingEntityNotFoundError, match="typo"):
        sdk.sender(bus, "typo").send_messages(ServiceBusMessage("x"))


def test_a_key_has_only_its_rights(start_bus, sdk):
    bus = start_bus(keys={"listener": ["Listen"], "producer": ["Send"]})
    sdk.sender(bus, key="producer").send_messages(ServiceBusMessage("x"))
    assert bodies(sdk.receiver(bus, key="listener").take()) == ["x"]
    with pytest.raises(ServiceBusAuthorizationError, match="'Send'"):
        sdk.sender(bus, key="listener").send_messages(ServiceBusMessage("x"))
    with pytest.raises(ServiceBusAuthorizationError, match="'Listen'"):
        sdk.receiver(bus, key="producer").take()
    with pytest.raises(ServiceBusAuthenticationError):
        sdk.receiver(bus, key="unknown").take()
