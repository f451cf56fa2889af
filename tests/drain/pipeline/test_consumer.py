"""The consumer and its receiver."""

import asyncio
import functools
import json
import threading
import time
from dataclasses import replace

import pytest
from azure.core.credentials import AccessToken
from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.amqp import AmqpAnnotatedMessage

from bridge.drain.bus import client
from bridge.drain.bus.sdk_internals.link import AmqpLink
from bridge.drain.settings import BusSettings
from tests.support.bridge import message
from tests.support.queue import RunningQueue
from tests.support.target import Answer
from tests.support.waiting import until


def test_a_dead_letter_does_not_wait_for_the_sdks_polling(bridge, bus, target, monkeypatch):
    """While it polled, nothing else was settled or renewed, and a busy bridge lost its locks."""
    polled = []
    monkeypatch.setattr(ServiceBusReceiver, "_settle_message", lambda *call, **_: polled.append(call))
    bus.send("not JSON", message(1), message(2))
    assert bridge.drain() == {"received": 3, "submitted": 2, "completed": 2, "dead_lettered": 1}
    assert bus.dead()[0].dead_letter_reason == "MalformedMessage"
    assert not polled


@pytest.mark.bus(partitions=1)
def test_each_kind_of_message_gets_its_settlement(bridge, bus, target, tmp_path):
    target.script = lambda call: Answer(422, call.body) if call.body["n"] == "private, wrong" else None
    bus.send(message("private", "a"), message("private", "a"), message("private too", "a"))
    bus.send("private text", message("private, wrong", "b"), message("private, corrected", "b"))
    assert bridge.drain() == {
        "received": 6,
        "submitted": 2,
        "duplicates": 1,
        "completed": 3,
        "dead_lettered": 3,
    }
    conflict, malformed, rejected = bus.dead()
    assert (malformed.dead_letter_reason, rejected.dead_letter_reason) == ("MalformedMessage", "Rejected422")
    assert conflict.dead_letter_reason == "CorrelationConflict"
    assert "BRIDGE_CORRELATION_FROM" in conflict.dead_letter_error_description
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("ledger.db*"))
    assert b"Rejected422" in stored and b"private" not in stored


def test_a_message_that_the_sdk_cannot_decode_is_dead_lettered_and_harms_no_other(bridge, bus, target):
    def nested(levels):
        return AmqpAnnotatedMessage(value_body=json.loads('{"n":' * levels + "1" + "}" * levels))

    bus.send(nested(101), nested(100), message(1))
    assert bridge.drain() == {"received": 3, "submitted": 2, "completed": 2, "dead_lettered": 1}

    async def peek():
        async with client.Bus(bridge.load()) as ours, ours.receiver(dead_letters=True) as receiver:
            return await receiver.peek_messages()

    assert "too deep" in asyncio.run(peek())[0].dead_letter_error_description


def test_a_cut_connection_is_reopened_and_causes_no_second_post(bridge, bus, target):
    answer = threading.Event()
    target.always(after=answer)
    bus.send(message(1))
    running = bridge.start()
    until(lambda: target.calls)
    bus.stop_listening()
    bus.drop_connections()
    until(lambda: running.route.bus.error)
    answer.set()
    bus.resume_listening()
    bus.send(message(2))
    until(lambda: bus.counts().completed == 2, bus.counts)
    assert target.posted() == [1, 2]


def test_stopping_finishes_what_it_can_and_hands_back_the_rest(bridge, bus, target):
    bridge.timings = replace(bridge.timings, shutdown_posts=2)
    answers = {"slow": threading.Event(), "endless": threading.Event()}
    target.script = lambda call: Answer(after=answers.get(call.body["n"]))
    bus.send(message("slow"), message("endless"))
    running = bridge.start()
    until(lambda: len(target.calls) == 2)
    threading.Thread(
        target=lambda: (until(lambda: running.route.intake.stopping), answers["slow"].set())
    ).start()
    running.stop()
    until(lambda: (bus.counts().completed, bus.counts().locked) == (1, 0), bus.counts)
    assert [(waiting.correlation_id, waiting.delivery_count) for waiting in bus.active()] == [("endless", 0)]


def test_a_subscription_is_drained(bridge, start_bus):
    bus = bridge.use(start_bus(subscriptions=["orders/ours", "orders/theirs"]))
    bus.send(message(1), entity="orders")
    assert bridge.drain(SERVICEBUS_TOPIC="orders", SERVICEBUS_SUBSCRIPTION="ours")["completed"] == 1
    assert bus.counts("orders/subscriptions/theirs").active == 1


def test_bulk_posts_to_our_queue_give_each_message_its_own_verdict(bridge, bus, tmp_path):
    bus.send(*(ServiceBusMessage('{"kind": "task"}', correlation_id=str(n % 200)) for n in range(250)))
    bus.send({"kind": "task", "colour": "red"})
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        urls = {
            "BRIDGE_TARGET_URL": f"{queue.url}/v1/jobs",
            "BRIDGE_TARGET_BULK_URL": f"{queue.url}/v1/jobs/bulk",
        }
        counts = bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=251, **urls)
        assert counts == {
            "received": 251,
            "submitted": 200,
            "duplicates": 50,
            "completed": 250,
            "dead_lettered": 1,
        }
        assert "colour" in bus.dead()[0].dead_letter_error_description

        bus.send(ServiceBusMessage('{"kind": "task"}', correlation_id="7"))
        bridge.drain(BRIDGE_DATABASE_URL="sqlite:///lost.db", BRIDGE_TARGET_URL=urls["BRIDGE_TARGET_URL"])
        assert sorted(int(job["correlation_id"]) for job in queue.jobs()) == list(range(200))


@pytest.mark.parametrize(
    ("options", "key", "words"),
    [
        ({"auto_create": False}, "any", "no entity requests"),
        ({"keys": {"writer": ["Send"]}}, "writer", "needs Listen"),
    ],
)
def test_a_bus_that_cannot_be_used_is_explained(bridge, start_bus, options, key, words):
    bus = start_bus(**options)
    assert words in str(bridge.tick(SERVICEBUS_CONNECTION_STRING=bus.connection_string_for(key)).error)


@pytest.mark.anyio
async def test_withdrawn_credit_locks_nothing_and_a_refused_message_loses_no_delivery(bridge, bus):
    offered = []
    async with client.Bus(bridge.load()) as ours, ours.receiver() as receiver:
        link = AmqpLink(receiver, offered.append)
        await link.set_credit(5)
        await link.set_credit(0)
        await receiver.peek_messages()  # a round trip, after which the bus has read both
        bus.send(message(1))
        await receiver.peek_messages()
        assert (offered, bus.counts().deliveries) == ([], 0)
        await link.set_credit(1)
        while not offered:
            await link.listen(0.05)
        await receiver.peek_messages()
        assert (bus.counts().locked, bus.active()[0].delivery_count) == (0, 0)


class FakeCredential:
    def __init__(self):
        self.scopes, self.closed = [], False

    async def get_token(self, *scopes, **_):
        self.scopes += scopes
        return AccessToken("fake", int(time.time()) + 3600)

    async def close(self):
        self.closed = True


def test_with_entra_the_credential_signs_in(bus, monkeypatch):
    credential = FakeCredential()
    monkeypatch.setattr(client, "async_credential", lambda: credential)
    monkeypatch.setattr(client, "ServiceBusClient", functools.partial(client.ServiceBusClient, use_tls=False))
    bus.send(message(1))

    async def peek():
        settings = BusSettings.model_construct(namespace_fqdn=f"127.0.0.1:{bus.port}")
        async with client.Bus(settings) as ours, ours.receiver() as receiver:
            return await receiver.peek_messages()

    assert len(asyncio.run(peek())) == 1
    assert credential.scopes[0].startswith("https://servicebus.azure.net/") and credential.closed


def test_a_single_tick_keeps_to_its_budget_with_catch_up_too(bridge, bus):
    bus.send(*map(message, range(8)))
    assert bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=5, SERVICEBUS_DRAIN_CATCH_UP=True)["received"] == 5
