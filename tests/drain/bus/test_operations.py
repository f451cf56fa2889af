"""What the bridge costs its namespace, as the local bus counts it."""

import re
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from azure.servicebus import ServiceBusClient

from bridge.drain.bus.operations import Allowance
from tests.admin.helpers import bury
from tests.support.bridge import message
from tests.support.processes import free_port
from tests.support.queue import Clock
from tests.support.waiting import PATIENCE, until

SPEED = 20  # by which the waits of an idle route are shortened


def used(bus, *kinds):
    return sum(count for kind, count in bus.operations().items() if kind in kinds or not kinds)


class Stopwatch:
    """Budgets are upper bounds for each second, so a slow machine only makes them easier to keep."""

    def __init__(self, bus):
        self._bus, self._began, self._before = bus, time.monotonic(), bus.operations()

    @property
    def seconds(self):
        return time.monotonic() - self._began

    def used(self, *kinds):
        return used(self._bus, *kinds) - sum(
            n for kind, n in self._before.items() if kind in kinds or not kinds
        )


@pytest.mark.parametrize("with_sessions", [False, True])
def test_an_idle_route_costs_under_half_an_operation_a_second(bridge, start_bus, with_sessions):
    bus = bridge.use(start_bus(session_queues=["requests"] * with_sessions))
    bury(
        bus,
        "Broken",
        *(message(n, session_id="s") for n in range(200)),
        session="s" if with_sessions else None,
    )
    bridge.scale(1 / SPEED, "peek_interval", "session_accept", "idle_accept", "count_interval")
    events = bridge.event_timings
    bridge.event_timings = replace(
        events, interval=events.interval / SPEED, idle_scan=events.idle_scan / SPEED
    )
    bridge.start(SERVICEBUS_SESSIONS=with_sessions, SERVICEBUS_RESPONSE_QUEUE="responses")
    until(lambda: len(bus.active("responses")) == 200)
    settling = Stopwatch(bus)
    until(lambda: settling.seconds * SPEED > 40)

    idle = Stopwatch(bus)
    until(lambda: idle.seconds * SPEED > 60 and idle.used())
    assert idle.used() < 0.5 * idle.seconds * SPEED


def test_held_sessions_are_renewed_about_twice_in_a_locks_duration(bridge, start_bus, target):
    bus, answer = bridge.use(start_bus(session_queues=["requests"], lock_seconds=8)), threading.Event()
    bridge.scale(1 / 20, "usual_renewal", "longest_renewal")  # what a doubtful clock would lead to
    target.always(after=answer)
    bus.send(*(message(n, session_id=f"s{n}") for n in range(4)))
    watch = Stopwatch(bus)
    bridge.start(SERVICEBUS_SESSIONS=True)
    until(lambda: watch.used("renew") >= 4)
    assert watch.used("renew") <= 4 * watch.seconds / 3
    answer.set()
    until(lambda: bus.counts().completed == 4)


def test_a_producer_keeps_sending_beside_a_capped_backlog(bridge, start_bus, target):
    bus, port = bridge.use(start_bus(operations_per_second=1000)), free_port()
    bus.send(*map(message, range(600)))
    watch, sent = Stopwatch(bus), 0
    settings = {
        "BRIDGE_METRICS_HOST": "127.0.0.1",
        "BRIDGE_METRICS_PORT": port,
        "SERVICEBUS_DRAIN_CATCH_UP": True,
    }
    bridge.start(SERVICEBUS_OPERATIONS_PER_SECOND=400, **settings)
    with (
        ServiceBusClient.from_connection_string(bus.connection_string, retry_total=0) as client,
        client.get_queue_sender("orders") as producer,
    ):
        while bus.counts().completed < 600:
            producer.send_messages(message(sent := sent + 1))
            until(lambda sent=sent: watch.seconds > sent / 100)
    assert (bus.throttled_calls, len(bus.active("orders"))) == (0, sent)
    assert watch.used("receive", "settle") == 1200 <= 400 * (watch.seconds + 0.5)
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE, trust_env=False).text
    assert re.search(r'bridge_bus_operations_total{.*operation="settle"} 600', metrics)


def test_the_local_bus_throttles_beyond_its_allowance_and_the_bridge_loses_nothing(
    bridge, start_bus, target, monkeypatch
):
    bus = bridge.use(start_bus(operations_per_second=150))
    # Its first second lasts until it has refused some calls, or a slow bridge would never use the allowance.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() if bus.throttled_calls >= 10 else 0)
    monkeypatch.setattr("bridge.localbus.protocol.throttle.time", clock)
    bus.send(*map(message, range(200)))
    bridge.start(SERVICEBUS_DRAIN_CATCH_UP=True)
    until(lambda: bus.counts().completed == 200)
    assert bus.throttled_calls and len(target.posted()) == 200


def test_being_throttled_halves_the_pace_until_that_stops():
    clock = Clock(0)
    allowance = Allowance(clock=clock)

    def pace(seconds, most=2000):
        spent = 0
        for _ in range(seconds * 100):
            clock.now += 0.01
            allowance.spend(credits := int(max(0, min(allowance.left(), most / 100))))
            spent += credits
        return spent / seconds

    assert pace(5) == 2000
    for _ in range(50):  # the refusals of all the calls that were under way
        allowance.slow_down()
    assert 900 < pace(3) < 1200
    allowance.slow_down()
    assert 450 < pace(3) < 650
    pace(60)
    assert pace(1) == 2000
