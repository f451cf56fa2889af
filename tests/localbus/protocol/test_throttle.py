import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusServerBusyError

from bridge.localbus.amqp.definitions import SENDER, Disposition, RejectedOutcome, Transfer
from tests.localbus.clients import bodies
from tests.support.bus import encoded


def test_a_throttled_call_has_no_effect_and_works_when_repeated(bus, sdk):
    sender, receiver = sdk.sender(bus), sdk.receiver(bus)

    def second_try(kind, call, *arguments):
        before = bus.counts()
        bus.throttle_next(1, kind)
        with pytest.raises(ServiceBusServerBusyError, match="50009"):
            call(*arguments)
        assert bus.counts() == before
        return call(*arguments)

    second_try("send", sender.send_messages, ServiceBusMessage("x"))
    assert bodies(second_try("attach", receiver.peek_messages)) == ["x"]
    second_try("peek", receiver.peek_messages)
    (message,) = receiver.take()
    second_try("renew", receiver.renew_message_lock, message)
    second_try("settle", receiver.complete_message, message)
    assert (bus.counts().completed, bus.throttled_calls) == (1, 5)


def test_every_nth_call_is_refused_and_attaching_is_a_call(start_bus, raw):
    bus = start_bus(throttle_every=3)
    client, refused = raw(bus).attach(SENDER), []
    for number in range(2, 8):
        client.send(Transfer(handle=0, delivery_id=number), encoded(number))
        if isinstance(client.until(Disposition)[-1].state, RejectedOutcome):
            refused.append(number)
    assert (refused, bodies(bus.active())) == ([3, 6], ["2", "4", "5", "7"])
