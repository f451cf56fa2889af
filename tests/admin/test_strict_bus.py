"""The commands on a bus that throttles, has partitions or forwards its dead letters."""

import pytest

from bridge.drain.bus import throttling
from tests.admin.helpers import bury, dead_ids, numbered, start_replica
from tests.support.waiting import until


@pytest.fixture
def partitioned(bridge, start_bus):
    return bridge.use(start_bus(partitions=4))


@pytest.fixture
def forwarding(bridge, start_bus):
    return bridge.use(start_bus(forward_dead_letters={"requests": "graveyard"}))


@pytest.mark.parametrize("kind", ["attach", "send", "peek"])
def test_a_burst_waits_out_throttling(cli, bridge, start_bus, target, kind):
    bus = bridge.use(start_bus())
    start_replica(bridge, SERVICEBUS_DRAIN_CATCH_UP=True)
    bus.throttle_next(3, kind)
    report = cli("burst", "--yes", "--json", "--expect", "accepted", "--count", 30).json
    assert (report["accepted"], bus.throttled_calls) == (30, 3)
    until(lambda: bus.counts().completed == 30, bus.counts)


def test_throttling_that_never_ends_is_named(cli, bus, monkeypatch):
    monkeypatch.setattr(throttling, "_PATIENCE_SECONDS", 0.05)
    bus.throttle_next(10_000, "peek")
    assert "throttled" in cli("dlq", "list", fails=True).error


def test_counts_cover_every_partition_and_are_not_called_exact(cli, partitioned):
    bury(partitioned, "Any", *numbered(range(1, 91)))
    partitioned.send(*range(70))
    status = cli("status", "--json").json
    assert (status["backlog"], status["dead_letters"]) == (70, 90)
    assert not status["backlog_exact"] and not status["dead_letters_exact"]
    assert "at least 90 (the entity is partitioned" in cli("status").stdout
    listed = cli("dlq", "list", "--json")
    assert (listed.json["selected"], listed.json["exact"]) == (90, False)
    assert "may be partial" in listed.stderr


@pytest.mark.parametrize("command", ["replay", "purge"])
def test_dead_letters_are_removed_from_every_partition(cli, partitioned, command):
    bury(partitioned, "Keep", *numbered([100]))
    bury(partitioned, "Any", *numbered(range(1, 31)))
    ran = cli("dlq", command, "--reason", "Any", "--yes", "--json")
    assert (ran.json["removed"], dead_ids(partitioned)) == (30, ["m100"])
    assert "may be partial" in ran.stderr


def test_a_burst_finds_its_dead_letters_in_every_partition(cli, bridge, partitioned, target):
    target.always(422)
    bury(partitioned, "Any", *numbered(range(1, 5)))
    start_replica(bridge)
    assert cli("burst", "--yes", "--json").json["removed"] == 25
    assert len(dead_ids(partitioned)) == 4


def test_forwarding_is_named_and_the_rest_works(cli, bridge, forwarding):
    named = "requests forwards its dead letters"
    checks = {check["name"]: check for check in cli("doctor", "--json").json["checks"]}
    assert checks["credentials"]["result"] == checks["entity"]["result"] == "ok"
    assert named in checks["dead letters"]["detail"]
    status = cli("status", "--json").json
    assert (status["backlog"], status["dead_letters"]) == (0, None)
    assert named in status["unknown"]["dead_letters"]
    for command in (
        ["dlq", "list"],
        ["dlq", "replay", "--yes"],
        ["dlq", "purge", "--yes"],
        ["burst", "--yes"],
    ):
        assert named in cli(*command, fails=True).error
    forwarding.send(*numbered([1]))
    cli("trace", "m1")
    start_replica(bridge)
    assert cli("burst", "--yes", "--json", "--expect", "accepted").json["accepted"] == 25
