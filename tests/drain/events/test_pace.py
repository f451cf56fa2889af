"""Events keep pace with the drain. The tests count round trips, so the machine's speed does not matter."""

import asyncio
from functools import partial

import pytest
from azure.servicebus._pyamqp import _encode, utils
from azure.servicebus.aio import ServiceBusSender

from bridge.drain.bus.client import cancel_all
from bridge.drain.events import outbox, publisher, watches
from bridge.drain.events.endings import Ending
from bridge.drain.events.event import Event, EventStatus
from bridge.drain.events.lookup import JobLookup
from bridge.drain.events.poller import Poller
from bridge.drain.events.publisher import Publisher
from bridge.drain.events.timings import EventTimings
from tests.drain.events.conftest import on_ledger
from tests.support.deliveries import on_route
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.bus(throttle_every=0, partitions=1)

OURS = outbox.Lease("ours", PATIENCE)


def events(count, status="accepted"):
    return [
        Event(f"{status} {n}", f"{status} {n}", str(n), str(n), str(n), status, None, None, 1.8e9 + n / 7)
        for n in range(count)
    ]


async def add(ledger, added):
    await ledger.write(lambda connection: outbox.add(connection, ledger, added))


async def publish(added, route):
    await add(route.ledger, added)
    publisher = Publisher(route.bus, "responses", route.recorder, route.intake.window, EventTimings())
    running = asyncio.create_task(publisher.run())
    await asyncio.wait_for(publisher.flush(), PATIENCE)
    await cancel_all([running])


@pytest.mark.usefixtures("each_database")
def test_a_turn_takes_all_that_waits_unchanged_and_one_event_of_each_request(bridge, listener):
    async def take(route):
        await add(route.ledger, events(2000) + events(2000, "succeeded"))
        return await outbox.take_turn(route.ledger, OURS)

    assert on_route(bridge, take).events == events(2000)


def test_fewer_messages_are_in_hand_while_events_are_late(bridge, listener):
    def size_of(window):
        for _ in range(2000):
            window.follow_verdict(100, quick=False)
            assert window.ahead <= 16  # sessions are taken by it
        return window.size

    async def fall_behind(route):
        window, now = route.intake.window, route.ledger.now()
        usual = size_of(window)
        route.ledger.now = lambda: now
        await add(route.ledger, events(3))
        now += 5
        await outbox.take_turn(route.ledger, OURS)  # as another replica would
        publisher = Publisher(route.bus, "responses", route.recorder, window, EventTimings())
        running = asyncio.create_task(publisher.run())
        await eventually(lambda: size_of(window) == route.settings.concurrency < usual)
        await outbox.end_turn(route.ledger, OURS, events(3), None)
        await eventually(lambda: size_of(window) == usual)
        await cancel_all([running])

    on_route(bridge, fall_behind)


@pytest.mark.usefixtures("each_database")
def test_a_turn_tells_whether_the_latest_one_failed(bridge, listener):
    async def fail_once(ledger):
        await add(ledger, events(1))
        seen = []
        for error in ("no Send right", None, None):
            seen.append((await outbox.take_turn(ledger, OURS)).failing)
            await outbox.end_turn(ledger, OURS, [], error)
        return seen

    assert on_ledger(bridge, fail_once) == [False, True, False]


def test_a_backlog_goes_in_full_batches_over_one_connection(bridge, listener, monkeypatch):
    send, sends = ServiceBusSender.send_messages, []
    monkeypatch.setattr(ServiceBusSender, "send_messages", lambda s, batch: sends.append(s) or send(s, batch))
    on_route(bridge, partial(publish, events(1000) + events(1000, "succeeded")))
    assert [event["status"] for event in listener.events()] == ["accepted"] * 1000 + ["succeeded"] * 1000
    assert (len(sends), len(set(sends))) == (2, 1)


def test_each_event_is_encoded_once(bridge, listener, monkeypatch):
    encode, encoded = _encode.encode_payload, []
    for module in (_encode, utils):
        monkeypatch.setattr(module, "encode_payload", lambda out, m: encoded.append(m) or encode(out, m))
    on_route(bridge, partial(publish, events(10)))
    assert listener.events() == [event.as_json() for event in events(10)]
    assert sum(bool(message.properties and message.properties.subject) for message in encoded) == 10


def test_filling_a_batch_does_not_wait_for_the_event_loop(bridge, listener, monkeypatch):
    """Beside a busy drain, one pass of the loop can take as long as a hundred messages."""
    passes, seen, message_for = [0], set(), publisher.message_for

    async def count_passes():
        while True:
            passes[0] += 1
            await asyncio.sleep(0)

    async def count_and_publish(route):
        counting = asyncio.create_task(count_passes())
        await publish(events(100), route)
        await cancel_all([counting])

    monkeypatch.setattr(publisher, "message_for", lambda event: seen.add(passes[0]) or message_for(event))
    on_route(bridge, count_and_publish)
    assert (len(listener.messages), len(seen)) == (100, 1)


async def watch(ledger, accepted):
    rows = [watches.NewWatch(e.key, e.id, e.correlation, e.job_id, f"/jobs/{e.id}", None) for e in accepted]
    await ledger.write(lambda connection: watches.begin(connection, ledger, rows))


@pytest.mark.usefixtures("each_database")
def test_polls_match_the_drains_concurrency_and_rounds_grow_while_jobs_end(bridge, listener, monkeypatch):
    bridge.settings["SERVICEBUS_DRAIN_CONCURRENCY"] = 50
    rounds, take_due, together = [], watches.take_due, asyncio.Barrier(50)

    async def note_round(*arguments, **options):
        due = await take_due(*arguments, **options)
        rounds.append(len(due))
        return due

    async def answer_50_at_once(*_):
        await together.wait()
        return Ending(EventStatus.SUCCEEDED)

    async def poll(route):
        await watch(route.ledger, events(700))
        later = route.ledger.now() + 60
        route.ledger.now = lambda: later
        timings = EventTimings(slow_poll=PATIENCE)
        lookup = JobLookup(route.target, route.settings, timings)
        poller = Poller(route.settings, lookup, route.recorder, timings)
        running = asyncio.create_task(poller.run())
        await eventually(poller.caught_up.is_set, "the last round")
        await cancel_all([running])
        return await outbox.take_turn(route.ledger, OURS)

    monkeypatch.setattr(watches, "take_due", note_round)
    monkeypatch.setattr(JobLookup, "one", answer_50_at_once)
    assert len(on_route(bridge, poll).events) == 700
    assert rounds[:4] == [100, 200, 400, 0]


@pytest.mark.usefixtures("each_database")
def test_older_jobs_take_turns_and_hold_up_no_new_one(bridge, listener):
    async def take(ledger):
        *old, new = events(7)
        await watch(ledger, old)
        now = ledger.now() + 60
        ledger.now = lambda: now
        await watch(ledger, [new])
        now += 1
        return [[each.id for each in await watches.take_due(ledger, 3, older=True)] for _ in range(3)]

    first, second, third = on_ledger(bridge, take)
    assert (first[0], sorted(first + second), third) == ("6", list("0123456"), [])
