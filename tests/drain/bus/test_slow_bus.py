"""Only the broker's answer shows that an entity is empty, however long it takes.

The waits for a message are shortened, so that a modest delay outlasts them.
"""

from dataclasses import replace

import pytest
from azure.servicebus.aio import ServiceBusReceiver
from azure.servicebus.exceptions import ServiceBusError

from bridge.drain.runtime import once
from tests.admin.dead_letters.test_list_and_purge import run_sweep
from tests.admin.helpers import bury, numbered
from tests.support.bridge import message

DELAY = 0.15


@pytest.fixture(autouse=True)
def _short_waits(bridge):
    bridge.timings = replace(
        bridge.timings, bus_silence=DELAY / 5, session_linger=DELAY / 5, session_accept=1
    )


@pytest.mark.parametrize("with_sessions", [False, True])
def test_one_tick_drains_a_slow_bus(bridge, start_bus, with_sessions):
    bus = bridge.use(start_bus(delay=DELAY, session_queues=["requests"] * with_sessions))
    bus.send(*(message(n, session_id="s") for n in range(3)))
    assert bridge.drain(SERVICEBUS_SESSIONS=with_sessions)["completed"] == 3
    assert bus.counts().deliveries == 3


def test_a_sweep_waits_for_a_slow_bus(bridge, start_bus):
    bus = bridge.use(start_bus(delay=DELAY))
    bury(bus, "Any", *numbered([1, 2, 3]))
    assert run_sweep(bridge, [3]) == 1


def test_a_bus_that_never_confirms_that_it_is_empty_is_an_error(bridge, bus, monkeypatch):
    async def refuse(*_, **__):
        raise ServiceBusError("no answer")

    monkeypatch.setattr(ServiceBusReceiver, "peek_messages", refuse)
    monkeypatch.setattr(once, "_BUS_FAILURES_IN_ALL", 0)
    bus.send(message(1))
    assert "no answer" in str(bridge.tick().error)
