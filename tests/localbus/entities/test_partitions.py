import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.localbus.clients import bodies


@pytest.fixture
def bus(start_bus):
    return start_bus(partitions=3)


def partitions(messages):
    return [message.sequence_number >> 48 for message in messages]


def test_partitions_take_turns_at_sends_and_deliveries(bus, sdk):
    bus.send(*range(5))
    messages = sdk.receiver(bus).take(5)
    assert (bodies(messages), partitions(messages)) == (list("01234"), [1, 2, 3, 1, 2])


@pytest.mark.parametrize("key", ["partition_key", "session_id"])
def test_messages_with_one_key_share_a_partition(bus, key):
    bus.send(*(ServiceBusMessage("x", **{key: "k"}) for _ in range(3)))
    assert len(set(partitions(bus.active()))) == 1


def test_a_peek_answers_from_one_partition_and_not_the_lowest_first(bus, sdk):
    bus.send(*range(6))
    receiver = sdk.receiver(bus)
    pages = [partitions(receiver.peek_messages(9, sequence_number=1)) for _ in range(3)]
    assert pages == [[3, 3], [2, 2], [1, 1]]
    assert bodies(receiver.peek_messages(9, sequence_number=(3 << 48) + 2)) == ["5"]
    assert receiver.peek_messages(9, sequence_number=4 << 48) == []


def test_one_call_takes_the_lock_tokens_of_one_partition_only(bus, sdk):
    bus.send(*range(4))
    receiver = sdk.receiver(bus)
    first, second, _, fourth = (message.lock_token for message in receiver.take(4))
    assert len(receiver._renew_locks(first, fourth)[b"expirations"]) == 2
    with pytest.raises(ServiceBusError, match="different partitions"):
        receiver._settle_message_via_mgmt_link("completed", [first, second])
    with pytest.raises(ServiceBusError, match="different partitions"):
        receiver._renew_locks(first, second)
    assert bus.counts().locked == 4
