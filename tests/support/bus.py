"""A local bus for each test. The helpers go straight to its store, since an SDK link takes a second."""

import itertools
import json
from contextlib import ExitStack

import pytest
from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage
from azure.servicebus._common.utils import transform_outbound_messages
from azure.servicebus._transport._pyamqp_transport import PyamqpTransport
from azure.servicebus.amqp import AmqpAnnotatedMessage

from bridge.drain.bus import operations, throttling
from bridge.localbus import LocalBus
from bridge.localbus.protocol.links import RequestLink

STRICT = {"throttle_every": 13, "partitions": 2, "duplicate_detection_seconds": 600}


def encoded(message):
    """The bytes that the SDK would send. Text and bytes are a body as they stand; other values go as JSON."""
    if not isinstance(message, ServiceBusMessage | AmqpAnnotatedMessage):
        message = ServiceBusMessage(message if isinstance(message, str | bytes) else json.dumps(message))
    outgoing = transform_outbound_messages(
        message, ServiceBusMessage, PyamqpTransport.to_outgoing_amqp_message
    )
    return bytes(PyamqpTransport.encode_message(outgoing))


class Bus:
    """A running `LocalBus`, with `requests` as the default entity. Its other methods pass through."""

    def __init__(self, local_bus):
        self.local = local_bus

    def __getattr__(self, name):
        return getattr(self.local, name)

    def send(self, *messages, entity="requests"):
        self.local.send(entity, [encoded(message) for message in messages])

    def active(self, entity="requests"):
        """What a peek shows, so locked and scheduled messages too."""
        return [ServiceBusReceivedMessage.from_bytes(message) for message in self.local.peek(entity)]

    def dead(self, entity="requests"):
        return self.active(f"{entity}/$DeadLetterQueue")

    def counts(self, entity="requests"):
        return self.local.counts(entity)

    def detach_management_link_at_call(self, number):
        """The one open management link takes that many calls, answers none and is detached."""
        links = [link for _, some in self.channels() for link in list(some.values())]
        [management] = [link for link in links if isinstance(link, RequestLink) and link.path != "$cbs"]
        calls = itertools.count(1)
        management.on_transfer = lambda *_: next(calls) == number and management.detach()
        return management

    def connections(self):
        return self.local._call(lambda: list(self.local._listener._connections))

    def channels(self):
        return [each for one in self.connections() for each in list(one._channels.values())]


@pytest.fixture
def start_bus(monkeypatch):
    """Takes the options of `LocalBus`. Code in the test's own process waits only briefly when throttled."""
    monkeypatch.setattr(throttling, "_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(operations, "_SLOWEST", 5000)  # a strict bus throttles at any pace
    with ExitStack() as running:
        yield lambda **options: Bus(running.enter_context(LocalBus(**options).in_thread()))


@pytest.fixture
def bus(start_bus, request):
    """Strict wherever the bridge runs on it. `@pytest.mark.bus(...)` overrides options of `LocalBus`."""
    options = dict(STRICT) if "bridge" in request.fixturenames else {}
    if "sbridge" in request.fixturenames:  # another process would wait 2 s for each throttled call
        options["throttle_every"] = 0
    for mark in reversed(list(request.node.iter_markers("bus"))):
        options |= mark.kwargs
    return start_bus(**options)


@pytest.fixture
def frequent_renewals(monkeypatch):
    """As with a clock that is in doubt, so that no test waits for half of a long lock."""
    monkeypatch.setattr("bridge.drain.domain.lock_renewal._LONGEST_LOCK_SECONDS", 0)
