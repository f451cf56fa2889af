"""Starting, outages, and `sbridge bus`."""

import asyncio

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusClient

from bridge.errors import BridgeError
from bridge.localbus import LocalBus
from tests.localbus.clients import bodies
from tests.support.bus import encoded
from tests.support.waiting import until


def test_an_outage_cuts_and_refuses_connections_and_keeps_messages(bus, sdk, raw):
    bus.send("kept")
    connected = raw(bus).attach()
    connected.flow(0)

    bus.stop_listening()
    assert connected.read() is None
    with pytest.raises(ConnectionRefusedError):
        raw(bus)
    bus.resume_listening()

    assert bodies(sdk.receiver(bus).take()) == ["kept"]


@pytest.mark.anyio
async def test_it_runs_on_the_callers_loop_and_answers_any_thread(raw):
    async with LocalBus() as bus, ServiceBusClient.from_connection_string(bus.connection_string) as client:
        await client.get_queue_sender("requests", socket_timeout=5).send_messages(ServiceBusMessage("x"))
        assert bus.counts("requests").active == 1
        assert (await asyncio.to_thread(bus.counts, "requests")).active == 1
    with pytest.raises(ConnectionRefusedError):
        raw(bus)


def test_messages_can_be_put_in_before_it_runs_and_counted_after():
    bus = LocalBus()
    bus.send("requests", [encoded("x")])
    with bus.in_thread():
        assert len(bus.peek("requests")) == 1
    assert bus.counts("requests").active == 1


def test_a_subscription_needs_a_topic():
    with pytest.raises(BridgeError, match="TOPIC/NAME"):
        LocalBus(subscriptions=["events"])


@pytest.mark.anyio
async def test_the_command_serves_until_sigterm(sbridge):
    process = sbridge.start("bus", "--port", 0, "--subscription", "events/all", "--max-delivery-count", 1)
    name, _, text = until(lambda: process.stdout).strip().partition("=")
    assert name == "SERVICEBUS_CONNECTION_STRING"

    async with ServiceBusClient.from_connection_string(text) as client:
        await client.get_topic_sender("events", socket_timeout=5).send_messages(ServiceBusMessage("x"))
        receiver = client.get_subscription_receiver("events", "all")
        await receiver.abandon_message((await receiver.receive_messages())[0])
        assert await receiver.peek_messages(sequence_number=1) == []

    assert process.terminate() == 0
    assert "development" in process.stderr


def test_forwarding_needs_a_source_and_a_destination(sbridge):
    assert "FROM=TO" in sbridge.run("bus", "--port", 0, "--forward-dead-letters", "requests", code=2).stderr


def test_a_busy_port_is_one_line(bus, sbridge):
    (line,) = sbridge.run("bus", "--port", bus.port, code=1).stderr.splitlines()
    assert line == f"error: the local bus cannot listen on port {bus.port}: Address already in use"
