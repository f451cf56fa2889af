"""Outages and retries over the wire. With three deliveries allowed, one too many makes a dead letter.

`tests/drain/flow` has many more cases, in virtual time.
"""

import asyncio
import threading
from dataclasses import replace

import pytest

from bridge.drain.bus.client import cancel_all
from bridge.drain.domain.verdict import IN_FLIGHT
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS, message
from tests.support.deliveries import on_route
from tests.support.target import Answer
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def bus(start_bus):
    return start_bus(max_delivery_count=3)


@pytest.fixture(autouse=True)
def _short_waits(bridge):
    bridge.scale(1 / 5, *GATE_TIMINGS)
    bridge.scale(1 / 50, *PROBE_TIMINGS)


def wait_for_probes(target, count=10):
    before = len(target.calls)
    until(lambda: len(target.calls) >= before + count, "probes")


def assert_all_made(bus, target, count):
    until(lambda: bus.counts().completed == count, bus.counts)
    assert (len(target.jobs), bus.dead()) == (count, [])


@pytest.mark.parametrize("answer", [Answer(503), Answer(hang_up=True)], ids=str)
def test_an_outage_costs_one_delivery_and_ends_unaided(bridge, bus, target, answer):
    bus.send(*map(message, range(20)))
    replica = bridge.start()
    until(lambda: bus.counts().completed == 20)
    target.script = lambda call: answer
    bus.send(*map(message, range(20, 120)))
    until(lambda: replica.route.intake.gate.shut_reason and bus.counts().locked == 0)
    deliveries = bus.counts().deliveries
    wait_for_probes(target)
    assert bus.counts().deliveries == deliveries
    assert max(waiting.delivery_count for waiting in bus.active()) == 1
    target.always(202)
    assert_all_made(bus, target, 120)


@pytest.fixture
def _patient_probes(bridge, _short_waits):
    """A single tick ends once a probe has found nothing to send, as one that overtakes the first does."""
    bridge.timings = replace(bridge.timings, longest_probe_wait=PATIENCE)


@pytest.mark.usefixtures("_patient_probes")
def test_restarts_during_an_outage_cost_nothing_more(bridge, bus, target):
    target.always(503)
    bus.send(*map(message, range(3)))
    assert [bridge.tick().outage for _ in range(4)] == ["HTTP 503"] * 4
    assert [waiting.delivery_count for waiting in bus.active()] == [1, 1, 1]
    target.always(202)
    # What the probe got accepted is a duplicate when it is received.
    assert bridge.drain() == {"received": 3, "submitted": 3, "duplicates": 1, "completed": 3}
    assert len(target.jobs) == 3


def test_a_probe_that_the_next_one_overtakes_leaves_the_gate_shut(bridge, bus):
    bus.send(message(1))
    waiting = bus.active()

    async def overlap(route):
        peeking, later = asyncio.Event(), []

        async def peek(_, start):
            if later:
                peeking.set()
                await asyncio.Event().wait()
            return waiting if start == 1 else []

        async def find_it_claimed(*_, **__):
            later.append(asyncio.create_task(route.prober._probe_least_tried(peek)))
            await peeking.wait()
            return IN_FLIGHT

        route.intake.gate.shut("HTTP 503")
        route.submitter.submit = find_it_claimed
        await route.prober._probe_least_tried(peek)
        await cancel_all(later)
        return route.intake.gate.is_shut

    assert on_route(bridge, overlap)


def test_replicas_on_postgresql_share_the_work_and_the_gate(bridge, bus, target, postgres):
    bridge.settings["BRIDGE_DATABASE_URL"] = postgres.new_database()
    replicas = [bridge.start(), bridge.start()]
    until(lambda: all(each.route.intake.open for each in replicas))
    bus.send(*(message(n // 2) for n in range(400)))
    until(lambda: bus.counts().completed == 400, bus.counts)
    assert sorted(target.posted()) == list(range(200))

    target.always(503)
    bus.send(message(200))
    until(lambda: all(each.route.intake.gate.shut_reason for each in replicas))
    wait_for_probes(target)
    assert bus.active()[0].delivery_count <= 2
    target.always(202)
    until(lambda: bus.counts().completed == 401 and all(each.route.intake.open for each in replicas))
    assert all(each.route.budget.spent for each in replicas)


def test_without_the_ledger_nothing_is_posted_and_no_answer_is_forgotten(bridge, bus, target, own_postgres):
    answer = threading.Event()
    target.always(202, after=answer)
    bus.send(message(0))
    replica = bridge.start(BRIDGE_DATABASE_URL=own_postgres.url())
    until(lambda: target.calls)
    own_postgres.stop()
    answer.set()
    bus.send(*map(message, range(1, 30)), "not JSON")
    until(lambda: replica.route.intake.ledger_error and bus.counts().locked == 1, bus.counts)
    assert (target.posted(), bus.counts().completed, bus.dead()) == ([0], 0, [])
    own_postgres.start()
    until(lambda: bus.counts().active == 0, bus.counts)
    assert sorted(target.posted()) == list(range(30))
    assert [dead.dead_letter_reason for dead in bus.dead()] == ["MalformedMessage"]


def feed_until(bus, condition):
    """Keeps good messages coming, each after the one before is done. Gives their number."""
    sent = 0
    while not condition():
        sent += 1
        bus.send(message(sent))
        until(lambda sent=sent: bus.counts().completed >= sent, bus.counts)
    return sent


def test_a_message_that_fails_among_successes_is_dead_lettered(bridge, bus, target):
    target.script = lambda call: Answer(500) if call.body["n"] == "bad" else None
    bus.send(message("bad"))
    bridge.start()
    sent = feed_until(bus, bus.dead)
    [dead] = bus.dead()
    assert (dead.correlation_id, dead.dead_letter_reason) == ("bad", "MaxDeliveryCountExceeded")
    assert len(target.jobs) == sent


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_throttled_message_is_retried_until_it_is_accepted(bridge, start_bus, target, partitions):
    bridge.scale(1 / 10, "first_back_off", "longest_throttled_back_off")
    bus = bridge.use(start_bus(max_delivery_count=3, count_releases=partitions == 1, partitions=partitions))
    target.script = lambda call: Answer(429) if call.body["n"] == 0 and target.posted().count(0) < 6 else None
    bus.send(message(0))
    bridge.start()
    sent = feed_until(bus, lambda: {"n": 0} in list(target.jobs.values()))
    assert_all_made(bus, target, sent + 1)


@pytest.mark.usefixtures("_patient_probes")
def test_the_gate_reopens_with_nothing_left_to_probe(bridge, bus, target, start_bus):
    bus.send(message(1))
    bridge.drain()
    target.always(503)
    bus.send(message(2))
    assert bridge.tick().outage
    target.always(202)
    assert bridge.drain(BRIDGE_DATABASE_URL="sqlite:///elsewhere.db")["completed"] == 1
    bus.send(message(1), "not JSON")
    assert bridge.drain() == {"received": 2, "duplicates": 1, "completed": 1, "dead_lettered": 1}
