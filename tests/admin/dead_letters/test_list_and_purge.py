import asyncio
import base64
import json
import time
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from bridge import BridgeError
from bridge.admin.dead_letters import sweep
from bridge.admin.dead_letters.selection import DeadLetterFilter
from bridge.admin.message_summary import MessageSummary
from bridge.admin.place import Place
from bridge.drain.bus.client import Bus
from bridge.drain.bus.peeker import peek_dead_letters
from bridge.time_formats import parse_duration, utc_datetime
from tests.admin.helpers import bury, dead_counts, dead_ids, numbered
from tests.support.waiting import eventually


@pytest.mark.bus(partitions=1)
def test_list_groups_by_reason_and_takes_no_lock(cli, bus):
    bury(bus, "Rejected400", *numbered(range(1, 301)), description="[red]\x1b[2J")
    bury(bus, None, ServiceBusMessage(b"\xff"))
    listed = cli("dlq", "list", "--json", "--limit", 2).json
    assert [(group["reason"], group["count"]) for group in listed["reasons"]] == [
        ("Rejected400", 300),
        ("(none)", 1),
    ]
    assert [each["sequence_number"] for each in listed["messages"]] == [301, 300]
    assert r"[red]\x1b[2J" in cli("dlq", "list", "--reason", "rejected400").stdout
    assert dead_counts(bus).deliveries == 0


def test_list_waits_while_the_namespace_is_busy(cli, bus):
    bury(bus, "Any", *numbered(range(1, 41)))
    bus.throttle_next(3, "peek")
    assert cli("dlq", "list", "--json").json["selected"] == 40


def test_a_letter_must_meet_every_part_of_a_selection():
    letters = [
        MessageSummary(
            n, f"m{n}", f"c{n}", utc_datetime(1000 - 100 * n), 0, reason, None, "tag" if n == 3 else None
        )
        for n, reason in enumerate(["A", "A", "B", "B"])
    ]

    def picked(**parts):
        return [
            letter.sequence_number
            for letter in letters
            if DeadLetterFilter(**parts).matches(letter, group="", now=1000)
        ]

    assert picked() == [0, 1, 2, 3]
    assert picked(ids=["m0", " c2 ", "tag", "M1"]) == [0, 2, 3]
    assert picked(ids=[""]) == picked(reasons=[""]) == []
    assert picked(reasons=["A"], older_than=50) == [1]
    assert picked(older_than=100, newer_than=300) == [1, 2]


def test_an_age_needs_its_unit():
    assert [parse_duration(text) for text in ("90s", "1.5H", "1h 30m", "2 min", "7d")] == [
        90,
        5400,
        5400,
        120,
        604800,
    ]
    for text in ("7", "", "-1d", "1month"):
        with pytest.raises(BridgeError, match="unit"):
            parse_duration(text)


@pytest.mark.bus(partitions=1)
def test_purge_backs_up_all_of_each_message_and_leaves_the_others(cli, bus):
    bury(bus, "Other", *numbered(range(1, 501)))
    text = ServiceBusMessage('{"a": 1.10}', subject="s", application_properties={"p": "é"}, message_id="t")
    bury(bus, "Junk", text, ServiceBusMessage(b"\xff\x00"), AmqpAnnotatedMessage(value_body={"k": ["v"]}))
    bury(bus, "Other", *numbered([501]))
    others = [each for each in bus.local.peek("requests/$DeadLetterQueue") if b"Other" in each]

    result = cli("dlq", "purge", "--reason", "Junk", "--yes", "--json").json
    assert (result["selected"], result["removed"]) == (3, 3)
    assert bus.local.peek("requests/$DeadLetterQueue") == others
    assert (dead_counts(bus).locked, dead_counts(bus).abandoned) == (0, 0)
    backup = Path(result["backup"])
    assert backup.stat().st_mode & 0o777 == 0o600
    first, second, third = map(json.loads, backup.read_text().splitlines())
    assert (first["body"], first["reason"], first["properties"]["subject"]) == ('{"a": 1.10}', "Junk", "s")
    assert first["application_properties"]["p"] == "é"
    assert base64.b64decode(second["body"]["base64"]) == b"\xff\x00"
    assert (third["body_type"], third["body"]) == ("value", {"k": ["v"]})


def test_nothing_is_purged_without_consent_or_without_a_backup(cli, bus, tmp_path):
    bury(bus, "Junk", *numbered([1]))
    earlier = tmp_path / "earlier.jsonl"
    earlier.write_text("kept")
    assert "--yes" in cli("dlq", "purge", fails=True).error
    assert "File exists" in cli("dlq", "purge", "--yes", "--backup", earlier, fails=True).error
    assert (earlier.read_text(), dead_counts(bus).deliveries) == ("kept", 0)


def run_sweep(bridge, numbers, decide=None):
    async def run():
        async with Bus(bridge.load(), bridge.timings) as bus:
            there = {m.sequence_number: Place.of(m) async for m in peek_dead_letters(bus, numbers)}
            places = [there.get(number, Place(number, None)) for number in numbers]
            await sweep.Sweep(bus, places, removal := sweep.Removal(), decide).run()
            assert removal.failure is None
            return removal.removed

    return asyncio.run(run())


def test_a_sweep_outlasts_expired_locks_and_decides_once(bridge, start_bus):
    ahead = 0
    bus = bridge.use(start_bus(clock=lambda: time.time() + ahead))
    bury(bus, "Any", *numbered(range(1, 21)))
    decided = []

    async def decide(message):
        nonlocal ahead
        decided.append(message.sequence_number)
        ahead += 100  # every lock runs out
        return True

    assert run_sweep(bridge, [10, 15], decide) == 2
    assert sorted(decided) == [10, 15]
    assert dead_ids(bus) == [f"m{n}" for n in range(1, 21) if n not in (10, 15)]
    assert dead_counts(bus).locked == 0


@pytest.mark.usefixtures("frequent_renewals")
def test_a_sweep_renews_many_locks_though_one_of_them_is_lost(bridge, start_bus):
    bridge.scale(1 / 4, "usual_renewal", "longest_renewal")
    bus = bridge.use(start_bus())
    bury(bus, "Any", *numbered(range(1, 101)))
    dead = bus.local._namespace.entity("requests/$DeadLetterQueue")

    async def decide(_message):
        bus.local._call(lambda: dead.complete(next(iter(dead._locks))))
        then = time.time() + 60
        await eventually(lambda: bus.local._call(lambda: all(k.until > then for k in dead._locks.values())))
        return True

    assert run_sweep(bridge, [100], decide) == 1
    assert (dead_counts(bus).deliveries, dead_counts(bus).locked) == (100, 0)


def test_a_sweep_ends_though_a_chosen_message_never_comes(bridge, bus):
    bridge.scale(0.15, "bus_silence", "peek_interval")
    bury(bus, "Any", *numbered([1, 2]))
    assert run_sweep(bridge, [99]) == 0
    assert (dead_ids(bus), dead_counts(bus).locked) == (["m1", "m2"], 0)
