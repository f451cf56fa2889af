"""The backlog and the dead letters in `/metrics`, and the server's limits."""

import asyncio
import socket
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest

from bridge.drain.bus.message_counts import MessageCount
from bridge.drain.ledger.shared_state import set_paused
from bridge.drain.ledger.store import Ledger
from bridge.drain.runtime import entity_gauges, monitoring
from tests.support.bridge import message
from tests.support.metrics import scrape
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start(bridge, port):
    def start():
        bridge.start(BRIDGE_METRICS_HOST="127.0.0.1", BRIDGE_METRICS_PORT=port)
        return lambda: scrape(f"http://127.0.0.1:{port}")

    return start


@pytest.mark.bus(partitions=1)
def test_counts_follow_the_bus_and_cost_no_delivery(bridge, bus, start, monkeypatch):
    monkeypatch.setattr(entity_gauges, "PEEKED_FOR_METRICS", 5)
    bridge.scale(0.001, "count_interval")
    bus.send(*map(message, range(2)))
    assert bridge.drain(BRIDGE_BODY_PATH="missing")["dead_lettered"] == 2
    with closing(Ledger(bridge.load().database_url, bridge.load().scope)) as ledger:
        asyncio.run(set_paused(ledger, True))
    read = start()
    until(lambda: read().get("bridge_dead_letter_messages") == 2)
    assert read().items() >= {"bridge_backlog_messages": 0, "bridge_backlog_age_seconds": 0}.items()

    bus.send(*map(message, range(10, 18)))
    until(lambda: not read()["bridge_backlog_exact"])
    seen = read()
    assert (seen["bridge_backlog_messages"], seen["bridge_dead_letter_exact"]) == (5, 1)
    assert seen["bridge_backlog_age_seconds"] > 0
    assert [each.delivery_count for each in bus.active()] == [0] * 8

    bus.stop_listening()
    until(lambda: read()["bridge_count_failed"])
    assert not {"bridge_backlog_messages", "bridge_dead_letter_messages"} & read().keys()


@pytest.mark.parametrize("outcome", ["hangs", "answers", "raises"])
def test_scrapes_neither_wait_for_the_bus_nor_add_calls(start, monkeypatch, outcome):
    calls = []

    async def count(*_):
        calls.append(outcome)
        if outcome == "hangs":
            await asyncio.Event().wait()
        if outcome == "raises":
            raise ValueError
        return MessageCount(7, exact=True), MessageCount(0, exact=True)

    monkeypatch.setattr(entity_gauges.MessageCounter, "count", count)
    read = start()
    assert calls == []
    for _ in range(10):
        read()
    until(lambda: calls and (outcome == "hangs" or "bridge_count_failed" in read()))
    last = read()
    assert len(calls) == 1
    expected = {"hangs": (None, None), "answers": (7, 0), "raises": (None, 1)}[outcome]
    assert (last.get("bridge_backlog_messages"), last.get("bridge_count_failed")) == expected


@pytest.mark.parametrize(
    ("backlog", "expected"),
    [
        (MessageCount(note="sessions"), {"exact": 0}),
        (MessageCount(40, exact=True), {"messages": 40, "exact": 1}),
        (
            MessageCount(9, False, datetime.fromtimestamp(70, UTC)),
            {"messages": 9, "exact": 0, "age_seconds": 30},
        ),
    ],
)
def test_what_is_unknown_is_left_out(backlog, expected):
    gauges = entity_gauges.gauges_of(backlog, MessageCount(forwarded=True), now=100)
    values = {gauge.name: gauge.samples[0].value for gauge in gauges}
    assert {
        name.removeprefix("bridge_backlog_"): v for name, v in values.items() if "backlog" in name
    } == expected
    assert "bridge_dead_letter_messages" not in values


def test_idle_connections_make_way_and_are_closed(start, port, monkeypatch):
    monkeypatch.setattr(monitoring, "CONNECTION_SECONDS", 10 * PATIENCE)
    read = start()
    with ExitStack() as stack:

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))

        idle = [connect() for _ in range(monitoring.MOST_CONNECTIONS + 10)]
        assert "bridge_gate_open" in read()
        assert [each.recv(1) for each in idle[:10]] == [b""] * 10
        monkeypatch.setattr(monitoring, "CONNECTION_SECONDS", 0.01)
        assert connect().recv(1) == b""
