import json

import pytest

from bridge import BridgeError
from bridge.admin.burst.plan import BurstPlan
from bridge.admin.burst.run import forecast
from bridge.drain.settings import TickSettings
from tests.admin.helpers import bury, dead_counts, dead_ids, numbered, start_replica
from tests.support.queue import RunningQueue

COUNTS = ("sent", "accepted", "deduped", "dead_lettered", "removed", "missing")
LOAD = ("--expect", "accepted", "--count", 20, "--duplicates", 5)


def burst(cli, *arguments, **options):
    ran = cli("burst", "--yes", "--json", *arguments, **options)
    return [ran.json[name] for name in COUNTS], ran


def test_our_queue_rejects_the_default_and_only_its_dead_letters_go(cli, bridge, bus, tmp_path):
    bury(bus, "Rejected422", *numbered([1, 2]))
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        start_replica(bridge, BRIDGE_TARGET_URL=f"{queue.url}/v1/jobs", SERVICEBUS_DRAIN_MAX_MESSAGES=40)
        counts, ran = burst(cli)
        assert queue.jobs() == []
    assert counts == [25, 0, 0, 25, 25, 0]
    assert ran.json["reasons"] == {"Rejected422": 25}
    assert 0 <= ran.json["p50_seconds"] <= ran.json["p95_seconds"]
    assert "ceiling of 40 messages" in ran.stderr
    assert (dead_ids(bus), dead_counts(bus).locked) == (["m1", "m2"], 0)


@pytest.mark.bus(duplicate_detection_seconds=0)
def test_a_load_test_counts_accepted_and_deduped(cli, bridge, target, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    if "sqlite" in database_url:
        bridge.settings["BRIDGE_CORRELATION_FROM"] = "message_id"
    start_replica(bridge)
    counts, _ = burst(cli, *LOAD, "--body", '{"n": {n}}')
    assert counts == [25, 20, 5, 0, 0, 0]
    assert sorted(target.posted()) == list(range(1, 21))


def test_it_fits_a_subscription_with_sessions_and_a_wrapper(cli, bridge, start_bus, target):
    bridge.use(start_bus(session_queues=["t/subscriptions/s"]))
    bridge.settings |= {
        "SERVICEBUS_TOPIC": "t",
        "SERVICEBUS_SUBSCRIPTION": "s",
        "SERVICEBUS_SESSIONS": "true",
        "BRIDGE_BODY_PATH": "data.job",
        "BRIDGE_CORRELATION_FROM": "body.args.order",
    }
    assert "needs the bridge's ledger" in cli("burst", "--yes", *LOAD, fails=True).error
    start_replica(bridge)
    counts, _ = burst(cli, "--expect", "accepted", "--count", 2, "--duplicates", 1)
    assert counts == [3, 2, 1, 0, 0, 0]
    assert target.posted("kind") == ["sbridge-burst"] * 2


def test_from_the_bus_alone_it_says_what_is_unknown(cli, bridge, tmp_path):
    start_replica(bridge)
    counts, ran = burst(cli, *LOAD, BRIDGE_DATABASE_URL=f"sqlite:///{tmp_path}/laptop.db")
    assert counts == [25, None, None, 0, 0, 0]
    assert ran.json["completed"] == 25
    assert not (tmp_path / "laptop.db").exists()


def test_it_fails_if_the_target_takes_what_it_should_reject(cli, bridge):
    start_replica(bridge)
    assert "3 were not rejected" in cli("burst", "--yes", "--count", 3, fails=True).error


def test_it_asks_first_and_fails_if_nothing_drains(cli, bus):
    assert "--yes" in cli("burst", fails=True).error
    assert bus.active() == []
    counts, ran = burst(cli, "--timeout", 0.2, fails=True)
    assert counts == [25, 0, 0, 0, 0, 25]
    assert f"dlq purge --id {ran.json['tag']}" in ran.error


def test_a_template_is_checked_and_filled(bridge):
    def body(template, duplicates=0, **settings):
        plan = BurstPlan(bridge.load(**settings), 2, duplicates, template, expect_accepted=True)
        return json.loads(str(plan.message(1)).replace(plan.tag, "TAG"))

    assert body('{"a": {"n": {n}}, "id": "{id}"}') == {"a": {"n": 2}, "id": "TAG-2"}
    assert (
        body('{"data": {}}', BRIDGE_BODY_PATH="data") == body("{}", BRIDGE_BODY_PATH="data") == {"data": {}}
    )
    with pytest.raises(BridgeError, match="JSON object"):
        body("[{n}]")
    with pytest.raises(BridgeError, match="at order"):
        body('{"order": {n}}', BRIDGE_CORRELATION_FROM="body.order")
    with pytest.raises(BridgeError, match="--duplicates needs"):
        body("{}", 1, BRIDGE_CORRELATION_FROM="body.order")


def test_the_forecast_follows_the_ceiling():
    usual = TickSettings.load()
    assert forecast([usual], 25, ahead=0)[0] == 30
    assert forecast([usual], 500, ahead=500)[0] == 600
    assert forecast([usual, usual], 1000, ahead=0)[0] == 300
    assert forecast([TickSettings.load(SERVICEBUS_DRAIN_CATCH_UP=True)], 1000, ahead=0)[0] == 0
