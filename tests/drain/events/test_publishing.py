"""The outbox: where events go, and what they survive."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.exceptions import ServiceBusError
from sqlalchemy import func, select, update

from bridge.drain.bus.client import cancel_all
from bridge.drain.events import outbox
from bridge.drain.events.outbox import Lease
from bridge.drain.events.publisher import Publisher
from bridge.drain.ledger.retention import prune
from bridge.drain.ledger.schema import outbox as rows
from bridge.drain.ledger.schema import publishers, watches
from bridge.localbus.entities.namespace import Namespace
from bridge.localbus.errors import NotAllowed
from bridge.settings import SettingsError
from tests.drain.events.conftest import Listener, on_ledger, submit_without_settling
from tests.support.bridge import message
from tests.support.deliveries import on_route
from tests.support.waiting import PATIENCE, eventually, until


def count(bridge, table):
    query = select(func.count()).select_from(table)
    return on_ledger(bridge, lambda ledger: ledger.read(lambda connection: connection.scalar(query)))


def lag(replica):
    return replica.route.submitter.metrics.registry.get_sample_value("bridge_outbox_lag_seconds")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"SERVICEBUS_RESPONSE_TOPIC": "a", "SERVICEBUS_RESPONSE_QUEUE": "b"}, "not both"),
        ({"SERVICEBUS_RESPONSE_QUEUE": "Requests"}, "SERVICEBUS_RESPONSE_QUEUE is where requests are sent"),
        (
            {"SERVICEBUS_RESPONSE_TOPIC": "t", "SERVICEBUS_TOPIC": "t", "SERVICEBUS_SUBSCRIPTION": "s"},
            "SERVICEBUS_RESPONSE_TOPIC is where requests are sent",
        ),
        ({"SERVICEBUS_RESPONSE_TOPIC": "t/Subscriptions/s"}, "name its topic"),
        ({"BRIDGE_JOB_MAX_AGE_SECONDS": "-1"}, "BRIDGE_JOB_MAX_AGE_SECONDS"),
    ],
)
def test_a_bad_setting_stops_the_start(bridge, settings, words):
    with pytest.raises(SettingsError, match=words):
        bridge.load(**settings)


def test_a_connection_string_for_one_entity_stops_the_start(bridge, bus, listener):
    with pytest.raises(SettingsError, match="EntityPath: use one from the namespace"):
        bridge.load(SERVICEBUS_CONNECTION_STRING=f"{bus.connection_string};EntityPath=requests")


def test_events_are_off_by_default(bridge, bus):
    bus.send(message(1))
    submit_without_settling(bridge, bus)
    assert (count(bridge, rows), count(bridge, watches)) == (0, 0)


def test_one_tick_publishes_to_every_subscription_with_or_without_sessions(bridge, start_bus, jobs):
    names = ["told/subscriptions/plain", "told/subscriptions/ordered"]
    bus = bridge.use(start_bus(subscriptions=names, session_queues=names[1:]))
    long = "\U0001f600" * 65  # too long for a session id
    bus.send(message(1), message(2, correlation=long))

    bridge.drain(SERVICEBUS_RESPONSE_TOPIC="told")

    for name in names:
        sessions = {each.correlation_id: each.session_id for each in Listener(bus, name).messages}
        assert (sessions["1"], len(sessions[long])) == ("1", 32)


def test_an_outage_of_the_topic_delays_events_and_not_the_drain(bridge, bus, jobs, listener, monkeypatch):
    async def refuse(*_):
        raise ServiceBusError("the entity is disabled")

    jobs.states = {n: {"status": "done"} for n in range(1, 21)}
    with monkeypatch.context() as outage:
        outage.setattr(ServiceBusSender, "send_messages", refuse)
        replica = bridge.start()
        bus.send(*map(message, jobs.states))
        until(lambda: bus.counts().completed == 20 and all(map(jobs.polls, jobs.states)) and lag(replica))
        assert listener.events() == []

    for n in jobs.states:
        listener.hears(n, "accepted", "succeeded")
    until(lambda: lag(replica) == 0)


def test_a_partitioned_entity_gets_events_singly(bridge, bus, jobs, listener, monkeypatch):
    bus.send(*map(message, range(1, 21)))
    submit_without_settling(bridge, bus)
    store, sizes = Namespace.send, []

    def refuse_batches(namespace, name, messages):
        sizes.append(len(messages))
        if len(messages) > 1:
            raise NotAllowed("in any words")
        return store(namespace, name, messages)

    monkeypatch.setattr(Namespace, "send", refuse_batches)
    bridge.start()
    until(lambda: len(listener.events()) == 20)
    assert sizes == [20] + [1] * 20


@pytest.mark.usefixtures("each_database")
def test_replicas_tell_each_event_once_and_in_order(bridge, bus, jobs, listener):
    jobs.states = {n: {"status": "done"} for n in range(1, 41)}
    replicas = [bridge.start() for _ in range(3)]
    bus.send(*(message(n) for _ in range(2) for n in jobs.states))
    until(lambda: len(listener.messages) >= 3 * 40, "every event")
    for replica in replicas:
        replica.stop()

    stories = {tuple(listener.story(n)) for n in jobs.states}
    assert stories <= {("accepted", "accepted", "succeeded"), ("accepted", "succeeded", "succeeded")}


@pytest.mark.bus(duplicate_detection_seconds=0)
def test_a_slow_send_is_neither_repeated_nor_overtaken(bridge, bus, jobs, listener, monkeypatch):
    bridge.event_timings = replace(bridge.event_timings, lease=3)
    send, leases = ServiceBusSender.send_messages, set()

    async def outlast_the_first_lease(sender, messages):
        await eventually(lambda: len(leases) > 5)
        await send(sender, messages)

    def watch_the_lease():
        with closing(sqlite3.connect(bridge.load().database_url.removeprefix("sqlite:///"))) as ledger:
            leases.update(ledger.execute("SELECT fence, lease_until FROM bridge_publishers"))
        return "succeeded" in listener.story(1)

    monkeypatch.setattr(ServiceBusSender, "send_messages", outlast_the_first_lease)
    jobs.states[1] = {"status": "done"}
    bus.send(message(1))
    submit_without_settling(bridge, bus)
    replicas = [bridge.start() for _ in range(2)]
    until(watch_the_lease)
    for replica in replicas:
        replica.stop()
    assert listener.story(1) == ["accepted", "succeeded"]


def test_a_send_that_is_never_answered_is_repeated_once_its_connection_is_closed(
    bridge, bus, jobs, listener, monkeypatch
):
    bridge.event_timings = replace(bridge.event_timings, send_timeout=3)
    send, lost = ServiceBusSender.send_messages, []

    async def lose_the_first(sender, messages):
        if not lost:
            lost.append(sender)
            await asyncio.Event().wait()
        assert lost[0]._shutdown.is_set()
        await send(sender, messages)

    monkeypatch.setattr(ServiceBusSender, "send_messages", lose_the_first)
    jobs.states[1] = {"status": "done"}
    bus.send(message(1))
    bridge.start()
    listener.hears(1, "accepted", "succeeded")


def test_a_replica_that_has_lost_its_turn_stops_sending(bridge, bus, jobs, listener, monkeypatch):
    bus.send(message(1))
    submit_without_settling(bridge, bus)

    async def publish(route):
        stopped = []
        taken_over = update(publishers).values(fence="another", lease_until=route.ledger.now() + PATIENCE)

        async def lose_the_turn(*_):
            try:
                await route.ledger.write(lambda connection: connection.execute(taken_over).rowcount)
                await asyncio.Event().wait()
            finally:
                stopped.append(True)

        monkeypatch.setattr(ServiceBusSender, "send_messages", lose_the_turn)
        publisher = Publisher(
            route.bus, "responses", route.recorder, route.intake.window, bridge.event_timings
        )
        running = asyncio.create_task(publisher.run())
        await eventually(lambda: stopped, "the send to be cancelled")
        await cancel_all([running])
        return await outbox.take_turn(route.ledger, Lease("another", 6))

    assert [event.status for event in on_route(bridge, publish).events] == ["accepted"]


@pytest.mark.usefixtures("each_database")
def test_kill_9_between_verdict_and_publish_loses_nothing(bridge, start_bus, jobs, sbridge):
    bus = bridge.use(start_bus(keys={"reader": ["Listen"]}))
    bridge.settings["SERVICEBUS_RESPONSE_QUEUE"] = "responses"
    listener, sbridge.settings = Listener(bus), bridge.settings
    jobs.states[1] = {"status": "done"}
    bus.send(message(1), message(2))
    process = sbridge.start("run", SERVICEBUS_CONNECTION_STRING=bus.connection_string_for("reader"))
    until(lambda: bus.counts().completed == 2 and "needs Send on responses" in process.stderr)
    process.kill()
    assert listener.events() == []

    jobs.states[2] = {"status": "failed"}
    bridge.start()
    listener.hears(1, "accepted", "succeeded")
    listener.hears(2, "accepted", "failed:failed")


@pytest.mark.usefixtures("each_database")
def test_a_lapsed_turn_passes_on_and_only_published_events_are_pruned(bridge, bus, jobs, listener):
    bus.send(message(1))
    submit_without_settling(bridge, bus)

    async def take_turns(ledger):
        dies, lives = Lease("dies", PATIENCE), Lease("lives", PATIENCE)
        [event] = (await outbox.take_turn(ledger, dies)).events
        assert (await outbox.take_turn(ledger, lives)).events == []
        later = ledger.now() + 86400
        ledger.now = lambda: later
        await prune(ledger, 0.5)
        assert (await outbox.take_turn(ledger, lives)).events == [event]
        assert [await outbox.renew_turn(ledger, each) for each in (dies, lives)] == [False, True]
        await outbox.end_turn(ledger, dies, [], None)
        assert (await outbox.take_turn(ledger, dies)).events == []
        await outbox.end_turn(ledger, lives, [event], None)
        later += 86400
        await prune(ledger, 0.5)

    on_ledger(bridge, take_turns)
    assert count(bridge, rows) == 0
