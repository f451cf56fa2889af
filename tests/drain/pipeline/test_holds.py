"""Held messages on real parts. `domain/test_promises.py` has the mixes that take hours."""

import json
import time

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.bus.message import size_of
from bridge.drain.pipeline import consumer
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS, message
from tests.support.target import Answer
from tests.support.waiting import PATIENCE, until

LATER = Answer(429, headers={"Retry-After": "600"})


@pytest.fixture(autouse=True)
def _short_waits(bridge):
    bridge.scale(1 / 5, *GATE_TIMINGS)
    bridge.scale(1 / 50, *PROBE_TIMINGS)


def test_retry_after_binds_only_its_own_message(bridge, bus, target):
    target.script = lambda call: LATER if call.body["n"] % 10 < 3 else None
    bus.send(*map(message, range(200)))
    bridge.start()
    until(lambda: bus.counts().completed == 140, bus.counts)
    until(lambda: len(target.calls) >= 200)
    assert (sorted(target.posted()), bus.counts().locked) == (list(range(200)), 60)


def test_a_held_message_keeps_its_lock_and_not_its_body(bridge, bus, target, monkeypatch):
    monkeypatch.setattr(consumer, "MOST_BYTES", 300_000)
    target.script = lambda call: LATER if "pad" in call.body else None
    for n in range(10):
        bus.send(ServiceBusMessage(json.dumps({"pad": "x" * 200_000})), message(n))
    replica = bridge.start()
    until(lambda: bus.counts().completed == 10 and len(replica.route.holds) == 10, bus.counts)
    assert sum(map(size_of, list(replica.route.consumer._receiver._locks))) < 1000


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_throttled_message_is_retried_until_it_is_accepted(bridge, start_bus, target, partitions):
    bridge.scale(1 / 10, "first_back_off", "longest_throttled_back_off", "hold_review")
    bus = bridge.use(start_bus(max_delivery_count=3, count_releases=partitions == 1, partitions=partitions))
    target.script = lambda call: Answer(429) if call.body["n"] == 0 and target.posted().count(0) < 6 else None
    bus.send(message(0))
    bridge.start()
    sent = 1
    while {"n": 0} not in list(target.jobs.values()):
        bus.send(message(sent))
        until(lambda sent=sent: bus.counts().completed >= sent, bus.counts)
        sent += 1
    until(lambda: bus.counts().completed == sent, bus.counts)


def test_good_messages_are_found_behind_a_long_run_of_bad_ones(bridge, bus, target):
    bridge.scale(5, *GATE_TIMINGS)  # the defaults, since a busy machine needs that long between two POSTs
    target.script = lambda call: LATER if call.body["n"] < 600 else None
    bus.send(*map(message, range(620)))
    bridge.start()
    until(lambda: bus.counts().completed == 20, bus.counts, 3 * PATIENCE)  # 600 POSTs, one after another
    assert sorted(target.posted()) == list(range(620))


def test_a_message_whose_lock_is_lost_is_held_only_once(bridge, start_bus, target):
    bridge.scale(1 / 20, "usual_renewal")
    ahead = 0
    bus = bridge.use(start_bus(clock=lambda: time.time() + ahead))
    target.script = lambda call: LATER
    bus.send(message(1))
    replica = bridge.start()
    until(lambda: len(replica.route.holds) == 1)
    ahead = 120
    until(lambda: bus.counts().deliveries == 2, bus.counts)
    until(lambda: replica.route.budget.spent == 2 and len(replica.route.consumer.tasks) == 1)
    assert target.posted() == [1]


def test_single_ticks_keep_the_back_off_and_spend_no_budget_on_it(bridge, bus, target):
    bridge.scale(1000, "first_back_off", "longest_back_off", "longest_throttled_back_off")
    target.script = lambda call: {0: Answer(500), 1: Answer(429), 2: LATER}.get(call.body["n"])
    bus.send(*map(message, range(12)))
    one_by_one = {"SERVICEBUS_DRAIN_MAX_MESSAGES": 4, "SERVICEBUS_DRAIN_CONCURRENCY": 1}
    assert [bridge.drain(**one_by_one).get("submitted") for _ in range(3)] == [1, 4, 4]
    assert target.posted() == list(range(12))
    assert [waiting.delivery_count for waiting in bus.active()] == [1, 1, 1]


@pytest.mark.parametrize(("failing", "outage"), [({0, 2}, None), ({1, 2}, "HTTP 500")])
def test_a_single_tick_reports_no_outage_if_acceptances_followed_failures(
    bridge, bus, target, failing, outage
):
    target.script = lambda call: Answer(500) if call.body["n"] in failing else None
    bus.send(*map(message, range(3)))
    assert bridge.tick(SERVICEBUS_DRAIN_MAX_MESSAGES=3, SERVICEBUS_DRAIN_CONCURRENCY=1).outage == outage
