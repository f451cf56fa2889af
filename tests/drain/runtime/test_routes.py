import json
from contextlib import closing
from pathlib import Path

import httpx

from tests.support.bridge import message
from tests.support.processes import free_port
from tests.support.target import Target
from tests.support.waiting import until


def use_routes(bridge, **keys_by_name):
    """Each route drains the queue of its own name."""
    tables = (f'[routes.{name}]\nqueue = "{name}"\n{keys}\n' for name, keys in keys_by_name.items())
    Path("routes.toml").write_text("".join(tables))
    bridge.settings["BRIDGE_ROUTES_FILE"] = str(Path("routes.toml").absolute())


def test_broken_routes_hold_no_other_up(bridge, start_bus, target, sbridge, database_url):
    bus = bridge.use(start_bus(queues=["well", "down"], session_queues=["ordered"], auto_create=False))
    with closing(Target()) as other:
        other.always(503)
        use_routes(bridge, missing="", ordered="", down=f'target_url = "{other.url}"', well="")
        bus.send(*map(message, range(5)), entity="down")
        sbridge.settings = bridge.settings | {"BRIDGE_DATABASE_URL": database_url}
        port = free_port()
        run = sbridge.start("run", BRIDGE_METRICS_PORT=port)
        until(lambda: run.stderr.count("bus_lost") >= 2 and "gate_shut" in run.stderr, lambda: run.stderr)
        bus.send(*map(message, range(5)), entity="well")
        until(lambda: not bus.active("well"))
    metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text.splitlines()
    assert 'bridge_outcomes_total{outcome="accepted",reason="",route="well"} 5.0' in metrics
    assert {'bridge_gate_open{route="down"} 0.0', 'bridge_gate_open{route="well"} 1.0'} <= set(metrics)
    status = json.loads(sbridge.run("status", "--json", code=1).stdout)["routes"]
    assert [name for name, each in status.items() if not each["not_draining"]] == ["well"]
    assert "requires sessions" in status["ordered"]["not_draining"][0]
    assert run.terminate() == 0
    logged = {(line["event"], line.get("route")) for line in map(json.loads, run.stderr.splitlines())}
    assert {("accepted", "well"), ("gate_shut", "down"), ("bus_lost", "missing")} <= logged
    assert (len(target.jobs), len(bus.active("down"))) == (5, 5)


def test_each_route_has_its_own_budget_and_its_own_duplicates(bridge, bus, target):
    use_routes(bridge, a="max_messages = 2", b="max_messages = 3")
    for entity in "ab":
        bus.send(*map(message, range(5)), entity=entity)
    assert {name: tick.counts.submitted for name, tick in bridge.tick_routes().items()} == {"a": 2, "b": 3}
    assert len(target.jobs) == 5


def test_moving_from_the_environment_to_a_file_forgets_nothing(bridge, bus):
    bridge.settings["SERVICEBUS_DRAIN_MAX_MESSAGES"] = 1
    bus.send(message(1), message(1))
    assert bridge.drain()["submitted"] == 1
    use_routes(bridge, requests="")
    assert bridge.drain()["duplicates"] == 1
