import threading
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus.aio import ServiceBusSession

from bridge.errors import BridgeError
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS, message
from tests.support.target import Answer
from tests.support.waiting import until


@pytest.fixture
def bus(start_bus):
    return start_bus(session_queues=["requests"], max_delivery_count=3)


@pytest.fixture(autouse=True)
def _sessions_on(bridge):
    bridge.settings["SERVICEBUS_SESSIONS"] = "true"
    bridge.scale(1 / 5, *GATE_TIMINGS)
    bridge.scale(1 / 50, *PROBE_TIMINGS)
    bridge.scale(1 / 3, "session_accept")


def send(bus, names, count, start=0):
    bus.send(*(message(f"{name}{n}", session_id=name) for n in range(start, count) for name in names))


def in_order(target, name):
    """The session's POSTs by number, without the repeats of one message."""
    posted = [int(each[1:]) for each in target.posted() if each[0] == name]
    assert posted == sorted(posted)
    return sorted(set(posted))


def test_sessions_drain_side_by_side_and_each_in_order(bridge, bus, target):
    answer = threading.Event()
    target.script = lambda call: Answer(after=answer) if call.body["n"] == "a0" else None
    send(bus, "abc", 20)
    bridge.start()
    until(lambda: bus.counts().completed == 40 and in_order(target, "a"), bus.counts)
    assert in_order(target, "a") == [0]
    answer.set()
    until(lambda: bus.counts().completed == 60, bus.counts)
    assert [in_order(target, name) for name in "abc"] == [list(range(20))] * 3
    assert len(target.calls) == 60


def test_a_tick_keeps_to_its_budget(bridge, bus):
    send(bus, "abc", 5)
    assert bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=7) == {"received": 7, "submitted": 7, "completed": 7}
    assert bridge.drain() == {"received": 8, "submitted": 8, "completed": 8}


def test_a_failure_holds_up_only_its_own_session(bridge, bus, target):
    target.script = lambda call: Answer(500) if call.body["n"] == "a0" else None
    send(bus, "a", 3)
    bridge.start(SERVICEBUS_DRAIN_CONCURRENCY=2)
    sent = 0
    while not bus.dead():
        sent += 1
        send(bus, "b", sent, sent - 1)
        until(lambda sent=sent: bus.counts().completed >= sent, bus.counts)
    until(lambda: bus.counts().active == 0, bus.counts)
    assert [dead.correlation_id for dead in bus.dead()] == ["a0"]
    assert (in_order(target, "a"), in_order(target, "b")) == ([0, 1, 2], list(range(sent)))


def test_an_outage_costs_one_delivery_and_probes_keep_the_order(bridge, bus, target):
    target.always(503)
    bus.send(message("a9", session_id="a", scheduled_enqueue_time_utc=datetime.now(UTC) + timedelta(days=1)))
    send(bus, "abc", 4)
    for _ in range(2):
        running, before = bridge.start(), len(target.calls)
        until(lambda running=running: running.route.intake.gate.shut_reason)
        until(lambda before=before: len(target.calls) > before + 4, "probes")
        running.stop()
    assert set(target.posted()) <= {"a0", "b0", "c0"}
    assert max(waiting.delivery_count or 0 for waiting in bus.active()) == 1
    target.always(202)
    bridge.start()
    until(lambda: bus.counts().completed == 12, bus.counts)
    assert [in_order(target, name) for name in "abc"] == [[0, 1, 2, 3]] * 3


def test_a_throttled_session_is_retried_at_no_cost_and_in_order(bridge, bus, target):
    target.script = lambda call: Answer(429) if target.posted().count("a0") < 5 else None
    send(bus, "a", 3)
    bridge.start()
    until(lambda: bus.counts().completed == 3, bus.counts)
    assert (in_order(target, "a"), bus.dead()) == ([0, 1, 2], [])


def test_a_session_needs_no_lock_time(bridge, bus, monkeypatch):
    monkeypatch.setattr(ServiceBusSession, "locked_until_utc", None)
    send(bus, "a", 2)
    assert bridge.drain()["completed"] == 2


@pytest.mark.parametrize(("entity", "setting"), [("requests", "false"), ("plain", "true")])
def test_a_mismatch_names_the_setting(bridge, entity, setting):
    with pytest.raises(BridgeError, match="SERVICEBUS_SESSIONS"):
        bridge.tick(SERVICEBUS_REQUEST_QUEUE=entity, SERVICEBUS_SESSIONS=setting)
