"""`sbridge doctor --live`."""

import asyncio
import signal

import pytest

from bridge.admin.live_checks import run_live_checks
from bridge.admin.scratch_queue import scratch_settings
from bridge.drain.bus.sdk_internals.link import AmqpLink
from tests.admin.helpers import bury
from tests.support.waiting import until

ALL_OK = dict.fromkeys(
    (
        "peeking",
        "lock duration",
        "peeking without a receiver",
        "release",
        "withdrawn credit",
        "shared renewals",
        "scratch queue",
    ),
    "ok",
)


def live(cli, **options):
    checks = cli("doctor", "--live", "scratch", "--json", **options).json["checks"]
    return {check["name"]: check["result"] for check in checks}


def only(bridge, name, **timing):
    settings = scratch_settings(bridge.load(), "scratch", [])
    return {check.name: check.result for check in asyncio.run(run_live_checks(settings, [name], **timing))}


def is_empty(bus):
    return bus.active("scratch") == bus.dead("scratch") == []


def test_every_assumption_holds_on_the_strict_bus(cli, bus):
    assert live(cli) == ALL_OK
    assert is_empty(bus)


@pytest.mark.parametrize("max_delivery_count", [1, 10])
def test_it_finds_a_bus_that_counts_releases(bridge, start_bus, max_delivery_count):
    bus = bridge.use(start_bus(count_releases=True, max_delivery_count=max_delivery_count))
    assert only(bridge, "release", arrival_seconds=1) == {"release": "failed", "scratch queue": "ok"}
    assert is_empty(bus)


def test_it_finds_credit_that_is_not_withdrawn(bridge, start_bus, monkeypatch):
    async def without_drain(link, messages):
        await link._client._link.flow(link_credit=messages)

    monkeypatch.setattr(AmqpLink, "set_credit", without_drain)
    bus = bridge.use(start_bus(lock_seconds=3))
    found = only(bridge, "withdrawn credit", arrival_seconds=1)
    assert found == {"withdrawn credit": "failed", "scratch queue": "ok"}
    assert is_empty(bus)


def test_a_check_that_loses_its_connection_leaves_only_what_others_sent(bridge, bus, monkeypatch):
    async def cut(*_):
        bus.send("theirs", entity="scratch")
        bus.drop_connections()
        raise ConnectionError("cut")

    monkeypatch.setattr(AmqpLink, "renew", cut)
    assert only(bridge, "shared renewals") == {"shared renewals": "failed", "scratch queue": "ok"}
    assert [str(each) for each in bus.active("scratch")] == ["theirs"]


def test_ctrl_c_leaves_the_queue_empty(sbridge, bridge, bus):
    sbridge.settings = bridge.settings
    process = sbridge.start("doctor", "--live", "scratch")
    until(lambda: bus.counts("scratch").active)
    process.popen.send_signal(signal.SIGINT)
    assert process.code != 0
    assert is_empty(bus) and bus.counts("scratch").completed >= 2


def test_it_refuses_a_queue_that_holds_messages(cli, bus):
    bus.send(1, entity="waiting")
    bury(bus, "Any", 1, entity="buried")
    for queue in ("waiting", "buried"):
        assert "needs an empty queue" in cli("doctor", "--live", queue, fails=True).error
    assert (bus.counts("waiting").active, bus.counts("waiting").deliveries) == (1, 0)


def test_it_refuses_what_a_route_uses(cli, bus, tmp_path):
    def refusal(queue, *arguments, **settings):
        return cli("doctor", "--live", queue, *arguments, fails=True, **settings).error

    (tmp_path / "routes.toml").write_text('[routes.a]\nqueue = "a"\n[routes.b]\nqueue = "b"\n')
    assert "a route drains" in refusal(" /Requests/ ")
    assert "a route drains" in refusal("b", "--routes", "routes.toml", "--route", "a")
    assert "publishes to answers" in refusal("answers", SERVICEBUS_RESPONSE_QUEUE="answers")
    assert "--live" in refusal("requests/$DeadLetterQueue")
    assert "--live" in refusal("")
    bound = f"{bus.connection_string};EntityPath=requests"
    assert "EntityPath" in refusal("scratch", SERVICEBUS_CONNECTION_STRING=bound)
