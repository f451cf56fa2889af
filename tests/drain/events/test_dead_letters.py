"""What the broker dead-letters by itself."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from azure.servicebus.aio import ServiceBusReceiver

from bridge.drain.ledger.shared_state import set_paused
from tests.drain.events.conftest import on_ledger, submit_without_settling
from tests.support.bridge import message
from tests.support.target import Answer
from tests.support.waiting import until

EXPIRED = "failed:TTLExpiredException"


class Clock:
    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def bus(start_bus, clock):
    return start_bus(
        dead_letter_on_expiry=True, clock=clock, max_delivery_count=1, session_queues=["ordered"]
    )


@pytest.fixture
def peeks(monkeypatch):
    """The number of messages that each peek of the dead-letter queue gave."""
    counts, peek = [], ServiceBusReceiver.peek_messages

    async def counting(receiver, *arguments, **options):
        page = await peek(receiver, *arguments, **options)
        if "deadletter" in receiver.entity_path.lower():
            counts.append(len(page))
        return page

    monkeypatch.setattr(ServiceBusReceiver, "peek_messages", counting)
    return counts


def expiring(n, hours, **envelope):
    return message(n, time_to_live=timedelta(hours=hours), **envelope)


def pause(bridge):
    on_ledger(bridge, lambda ledger: set_paused(ledger, True))


@pytest.mark.usefixtures("each_database")
def test_each_is_told_once_while_paused_wherever_it_lands(bridge, bus, listener, clock, peeks):
    pause(bridge)
    bus.send(expiring(1, hours=3), *(expiring(n, hours=1) for n in range(2, 122)))
    replicas = [bridge.start(), bridge.start()]
    clock.ahead = 2 * 3600
    listener.hears(121, EXPIRED)
    clock.ahead = 4 * 3600
    listener.hears(1, EXPIRED)

    until(lambda: peeks[-12:] == [0] * 12, "scans that read nothing")
    for replica in replicas:
        replica.stop()
    assert sorted(int(event["correlation_id"]) for event in listener.events()) == list(range(1, 122))
    counts = bus.counts(), bus.counts("requests/$DeadLetterQueue")
    assert (counts[0].dead_lettered, counts[0].deliveries, counts[1].deliveries) == (121, 0, 0)


def test_old_ones_are_read_once_and_those_past_retention_are_not_told(bridge, bus, listener, clock, peeks):
    clock.ahead = -40 * 86400
    bus.send(*(expiring(n, hours=1) for n in range(1, 151)))
    clock.ahead = -2 * 3600
    bus.send(expiring(151, hours=1))
    clock.ahead = 0
    bridge.start()

    listener.hears(151, EXPIRED)
    until(lambda: peeks[-5:] == [0] * 5, "scans that read nothing")
    assert (len(listener.events()), sum(peeks)) == (1, 1 + 151)


@pytest.mark.usefixtures("each_database")
def test_runs_that_each_read_one_page_get_through_a_longer_queue(bridge, bus, listener, clock, monkeypatch):
    bridge.event_timings = replace(bridge.event_timings, catch_up=0)
    peek, asked = ServiceBusReceiver.peek_messages, []

    async def answer_one_page(receiver, most, **options):
        if most > 1 and "deadletter" in receiver.entity_path.lower():
            asked.append(options["sequence_number"])
            if len(asked) > 1:
                await asyncio.Event().wait()
        return await peek(receiver, most, **options)

    monkeypatch.setattr(ServiceBusReceiver, "peek_messages", answer_one_page)
    pause(bridge)
    bus.send(*(expiring(n, hours=1) for n in range(1, 31)))
    clock.ahead = 2 * 3600
    for told in (20, 30):
        asked.clear()
        replica = bridge.start()
        until(lambda: len(asked) > 1)
        replica.stop()
        assert len(listener.events()) == told


def test_one_does_not_fail_a_request_that_was_accepted(bridge, bus, jobs, listener, clock):
    bus.send(expiring(1, hours=1), message(2), message(3))
    submit_without_settling(bridge, bus)
    bus.send(expiring(2, hours=1), expiring(30, hours=1, correlation=3))
    pause(bridge)
    clock.ahead = 2 * 3600

    bridge.tick()

    assert listener.story(1) == ["accepted"]
    assert listener.story(2) == ["accepted", "accepted"]
    assert listener.story(3) == ["accepted", "conflict:TTLExpiredException"]


def test_one_that_used_up_its_deliveries_fails_and_its_resend_goes_on(bridge, bus, jobs, listener):
    jobs.refusals = {1: Answer(500), 2: Answer(400)}
    bus.send(message(1), message(2))
    bridge.start()
    listener.hears(1, "failed:MaxDeliveryCountExceeded")

    jobs.refusals = {}
    bus.send(message(1))
    listener.hears(1, "failed:MaxDeliveryCountExceeded", "accepted")
    assert listener.story(2) == ["failed:Rejected400"]


def test_those_of_an_entity_with_sessions_are_found_too(bridge, bus, listener, clock):
    bridge.settings |= {"SERVICEBUS_REQUEST_QUEUE": "ordered", "SERVICEBUS_SESSIONS": True}
    pause(bridge)
    bus.send(expiring(1, hours=3, session_id="a"), expiring(2, hours=1, session_id="b"), entity="ordered")
    clock.ahead = 2 * 3600
    bridge.start()
    listener.hears(2, EXPIRED)
    clock.ahead = 4 * 3600
    listener.hears(1, EXPIRED)
