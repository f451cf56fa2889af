"""Credit, the delay and malformed input, in bare frames."""

import time

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.localbus.amqp.definitions import (
    RECEIVER,
    SENDER,
    AcceptedOutcome,
    Attach,
    Close,
    Detach,
    Disposition,
    Error,
    Flow,
    ModifiedOutcome,
    Properties,
    RejectedOutcome,
    TargetTerminus,
    Transfer,
)
from bridge.localbus.amqp.encoding import describe
from bridge.localbus.amqp.frames import Frame
from bridge.localbus.amqp.values import Symbol
from bridge.localbus.entities.message import VALUE
from tests.localbus.clients import WINDOWS, bodies
from tests.support.bus import encoded
from tests.support.waiting import PATIENCE, until


def transfers(performatives):
    return sum(isinstance(performative, Transfer) for performative in performatives)


def test_credit_counts_from_what_the_client_has_seen(bus, raw):
    bus.send(*range(9))
    client = raw(bus).attach()
    assert transfers(client.flow(3)) == 3
    assert transfers(client.flow(4, seen=1)) == 2
    assert transfers(client.flow(0, seen=1)) == 0


def test_credit_withdrawn_with_drain_locks_nothing_more(bus, raw):
    client = raw(bus).attach()
    client.flow(5)
    client.flow(0, drain=True)
    bus.send("late")
    assert transfers(client.flow(0)) == 0
    assert bus.counts().deliveries == 0


def test_credit_lowered_without_drain_still_locks_messages_which_wait_for_credit(bus, raw):
    client = raw(bus).attach()
    client.flow(2)
    client.flow(0)
    bus.send("a", "b", "c")
    assert (transfers(client.flow(0)), bus.counts().locked) == (0, 2)
    assert (transfers(client.flow(1)), bus.counts().locked) == (1, 2)
    assert (transfers(client.flow(2, seen=1)), bus.counts().locked) == (2, 3)


def test_management_replies_wait_for_credit(bus, raw):
    client = raw(bus).attach(address="$cbs")
    client.send(Attach(name="requests", handle=1, role=SENDER, target=TargetTerminus(address="$cbs")))
    client.until(Flow)
    client.flow(1)
    for number in range(3):
        request = Properties(message_id=number).encode() + describe(VALUE, "token")
        client.send(Transfer(handle=1, delivery_id=number), request)
    assert transfers(client.flow(1)) == 1
    assert transfers(client.flow(9, seen=1)) == 2


def test_a_settlement_on_a_detached_link_is_ignored(bus, raw):
    bus.send("x")
    client = raw(bus).attach()
    client.flow(1)
    client.send(Detach(handle=0))
    client.send(Disposition(role=RECEIVER, first=0, state=AcceptedOutcome()))
    client.send(Close())
    client.until(Close)
    assert (bus.counts().completed, bus.counts().locked) == (0, 1)


def test_properties_given_to_abandon_and_dead_letter_are_added(bus, raw):
    bus.send(ServiceBusMessage("x", application_properties={"kept": 1, "step": "sent"}))
    client = raw(bus).attach()
    abandon = ModifiedOutcome(message_annotations={Symbol("step"): "abandoned", "tries": 1})
    dead_letter = RejectedOutcome(error=Error(condition="x", info={"DeadLetterReason": "Bad", "tries": 2}))
    for number, outcome in enumerate([abandon, dead_letter]):
        client.flow(1, seen=number)
        client.send(Disposition(role=RECEIVER, first=number, state=outcome))
        client.until(Disposition)
    expected = {b"kept": 1, b"step": b"abandoned", b"tries": 2, b"DeadLetterReason": b"Bad"}
    assert bus.dead()[0].application_properties == expected


def test_a_drain_delivers_what_there_is_and_uses_up_the_rest(bus, raw):
    bus.send("only")
    *before, reply = raw(bus).attach().flow(5, drain=True)
    assert (transfers(before), reply.delivery_count, reply.link_credit) == (1, 5, 0)
    bus.send("late")
    assert bus.counts().locked == 1


def test_waiting_receivers_take_turns(bus, raw):
    clients = [raw(bus).attach() for _ in range(2)]
    for client in clients:
        client.flow(10)
    for number in range(1, 5):
        bus.send(number)
        until(lambda number=number: bus.counts().locked == number)
    assert [transfers(client.flow(0)) for client in clients] == [2, 2]


def test_one_disposition_settles_a_span_however_wide(bus, raw):
    bus.send("a", "b", "c")
    client = raw(bus).attach()
    client.flow(3)
    client.send(Disposition(role=RECEIVER, first=1, last=2**32 - 1, settled=True, state=AcceptedOutcome()))
    client.flow(0)
    assert bodies(bus.active()) == ["a"]


def test_an_aborted_delivery_is_forgotten(bus, raw):
    client = raw(bus).attach(SENDER)
    client.send(Transfer(handle=0, delivery_id=0, more=True), encoded("aborted")[:9])
    client.send(Transfer(handle=0, aborted=True))
    client.send(Transfer(handle=0, delivery_id=1), encoded("whole"))
    assert client.until(Disposition)[-1].first == 1
    assert bodies(bus.active()) == ["whole"]


def test_the_delay_holds_each_reply_back_without_making_them_queue(start_bus, raw):
    delay = 0.25
    count = int(2 * PATIENCE / delay)  # one after another, these would outlast the wait
    client, began = raw(start_bus(delay=delay)).attach(SENDER), time.monotonic()
    client.until(Flow)
    for number in range(count):
        client.send(Transfer(handle=0, delivery_id=number), encoded("x"))
    assert [client.read().performative.first for _ in range(count)] == list(range(count))
    assert delay < time.monotonic() - began < PATIENCE


@pytest.mark.parametrize(
    "malformed",
    [
        pytest.param(b"\xff\xff\xff\xff\x02\x00\x00\x00", id="a frame of 4 GiB"),
        pytest.param(b"\x00\x00\x00\x00\x02\x00\x00\x00", id="a frame of no size"),
        pytest.param(b"\x00\x00\x00\x0c\x02\x00\x00\x00\x00\x53\x7f\x45", id="an unknown performative"),
        pytest.param(Frame(Flow(**WINDOWS, handle=0, drain="yes")).encode(), id="a field of the wrong type"),
        pytest.param(Frame(Transfer(handle=7, delivery_id=0)).encode(), id="an unknown link"),
        pytest.param(Frame(Transfer(handle=0, delivery_id=0), 7).encode(), id="an unknown channel"),
        pytest.param(
            Frame(Transfer(handle=0, delivery_id=0), 0, b"\x00\x53\x75\xa0\x09").encode(), id="a cut body"
        ),
    ],
)
def test_malformed_bytes_close_only_their_own_connection(bus, raw, malformed):
    bystander, client = raw(bus).attach(), raw(bus).attach(SENDER)
    client.socket.sendall(malformed)

    assert client.until(Close)[-1].error.condition == "amqp:decode-error"
    assert client.read() is None
    bus.send("x")
    assert transfers(bystander.flow(9)) == 1


def test_another_protocol_is_told_which_one_to_speak(bus, raw):
    client = raw(bus)
    client.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert client.socket.recv(99).startswith(b"AMQP")
    assert client.read() is None
