from pathlib import Path

import pytest

from tests.support.bridge import message
from tests.support.waiting import until

ROUTES = """
[routes.orders]
queue = "orders"
max_messages = 1

[[routes.orders.rules]]
when = { type = "OrderPlaced" }
kind = "bill"
args = { order = "{payload}", tenant = "{property.tenantId}", rate = 1.50, fee = +0.000_000_10 }

[[routes.orders.rules]]
when = { type = "OrderViewed" }
ignore = true

[routes.plain]
queue = "plain"
max_messages = 1
"""
PLACED = ("--route", "orders", '{"id": 7}', "--subject", "OrderPlaced", "--property", "tenantId=a=b")


@pytest.fixture(autouse=True)
def _routes(bridge):
    Path("routes.toml").write_text(ROUTES)
    bridge.settings["BRIDGE_ROUTES_FILE"] = "routes.toml"


def test_send_drain_and_trace_across_routes(cli, bus, target):
    [sent] = cli("send", *PLACED, "--json").json["message_ids"]
    bus.send(message(1), entity="plain")
    assert cli("drain", "--json").json["submitted"] == 2
    assert any(b"1.50" in call.content and call.body["args"]["tenant"] == "a=b" for call in target.calls)
    found = cli("trace", sent, "--json").json["routes"]
    assert (len(found["orders"]["requests"]), found["plain"]["requests"]) == (1, [])
    shown = cli("trace", sent).stdout
    assert shown.startswith("== route orders") and "plain" not in shown
    assert "nothing was found" in cli("trace", sent, "--route", "plain", fails=True).error


def test_a_burst_takes_a_type_and_properties(cli, bridge, target):
    bridge.start()
    until(lambda: cli("status", "--route", "orders", "--json").json["replicas"])
    load = ("--yes", "--json", "--count", 2, "--expect", "accepted")
    assert cli("burst", *load, *PLACED[:2], *PLACED[3:]).json["accepted"] == 2
    assert target.posted("kind") == ["bill", "bill"]


def test_a_pause_is_for_one_route_or_all(cli, bridge):
    assert list(cli("pause", "--json").json["routes"]) == ["orders", "plain"]
    assert cli("resume", "--route", "plain", "--json").json["paused"] is False
    bridge.scale(0.2, "bus_silence", "peek_interval")
    assert [tick.paused for tick in bridge.tick_routes().values()] == [True, False]


def test_advice_names_the_route_and_its_keys_but_a_variable_that_it_inherits(cli, bridge, target):
    cli("pause")
    assert "`sbridge resume --route plain`" in cli("status", "--route", "plain").stdout
    target.always(403)
    shown = cli("doctor", "--route", "plain", fails=True, BRIDGE_TARGET_TIMEOUT=5).stdout
    assert "Check target_token and its rights" in shown
    assert "BRIDGE_TARGET_TIMEOUT is not a setting; the nearest is BRIDGE_TARGET_TIMEOUT_SECONDS" in shown


def test_a_route_that_fails_hides_no_other(cli, bridge, start_bus):
    bridge.use(start_bus(queues=["plain"], auto_create=False))
    listed = cli("dlq", "list", "--json", fails=True)
    assert listed.error.startswith("route orders: ") and "error" in listed.json["routes"]["orders"]
    assert listed.json["routes"]["plain"]["selected"] == 0
    assert "== route plain" in cli("doctor", fails=True).stdout


@pytest.mark.parametrize("command", ["send {}", "burst", "dlq replay", "dlq purge", "routes check {}"])
def test_commands_for_one_route_ask_which(cli, command):
    assert "--route with one of orders, plain" in cli(*command.split(), fails=True).error
    assert "there is no route 'x'" in cli(*command.split(), "--route", "x", fails=True).error


def test_check_needs_no_namespace_and_tries_a_sample(cli, bridge):
    bridge.settings.clear()
    check = ("routes", "check", "--routes", "routes.toml")
    assert list(cli("routes", "check", "routes.toml", "--json").json["routes"]) == ["orders", "plain"]
    shown = cli(*check, *PLACED).stdout
    assert '"bill"' in shown and "1.50" in shown and ":0.00000010" in shown.replace(" ", "")
    assert "ignore" in cli(*check, *PLACED[:4], "OrderViewed").stdout
    assert "property.tenantId" in cli(*check, *PLACED[:5], fails=True).error
    assert "NoMatchingRule" in cli(*check, *PLACED[:3], fails=True).error
