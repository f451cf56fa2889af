import sqlite3
from contextlib import closing

from tests.admin.helpers import bury, dead_counts, dead_ids, numbered, start_replica
from tests.support.bridge import message
from tests.support.target import Answer
from tests.support.waiting import until


def test_only_what_is_selected_and_accepted_is_removed_even_while_paused(cli, bus, target):
    bury(bus, "Other", *numbered([1]))
    bury(bus, "Rejected400", *numbered([2, 3, 4]), message(2, message_id="twin"))
    target.script = lambda call: Answer(422, {"detail": "still wrong"}) if call.body["n"] == 3 else None
    cli("pause")
    assert cli("dlq", "replay", "--reason", "Rejected400", "--dry-run", "--json").json["selected"] == 4
    assert (target.calls, dead_counts(bus).deliveries) == ([], 0)

    ran = cli("dlq", "replay", "--reason", "Rejected400", "--json", fails=True)
    assert [ran.json[name] for name in ("accepted", "duplicates", "removed")] == [2, 1, 3]
    assert (ran.json["kept"], ran.json["examples"]) == ({"Rejected422": 1}, {"Rejected422": "still wrong"})
    assert sorted(target.posted()) == [2, 3, 4]
    assert (dead_ids(bus), dead_counts(bus).locked, bus.counts().active) == (["m1", "m3"], 0, 0)


def test_a_conflict_needs_as_new_and_then_makes_one_job(cli, bridge, bus, target, tmp_path):
    replica = start_replica(bridge)
    bus.send(message(1, "a"))
    until(lambda: bus.counts().completed)
    bus.send(message(2, "a", message_id="first"), message(2, "a", message_id="again"))
    until(lambda: bus.counts().dead_lettered == 2)
    replica.stop()

    assert "--as-new" in cli("dlq", "replay", "--id", "a", fails=True).error
    elsewhere = {"BRIDGE_DATABASE_URL": f"sqlite:///{tmp_path}/laptop.db"}
    assert "warning" in cli("dlq", "replay", "--id", "a", fails=True, **elsewhere).stderr
    assert target.posted() == [1]

    assert cli("dlq", "replay", "--id", "first", "--as-new", "--json").json["accepted"] == 1
    assert cli("dlq", "replay", "--id", "again", "--as-new", "--json").json["duplicates"] == 1
    assert (target.posted(), bus.dead()) == ([1, 2], [])


def test_each_subject_under_one_correlation_makes_one_job(cli, bridge, bus, target):
    subjects = ["Placed", "Placed", "Cancelled", None, "Shipped", "Cancelled"]
    bus.send(*(message(1, subject=subject) for subject in subjects))
    counts = bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=6, SERVICEBUS_DRAIN_CONCURRENCY=1)
    assert (counts["submitted"], counts["duplicates"]) == (1, 1)
    assert [dead.dead_letter_reason for dead in bus.dead()] == ["CorrelationConflict"] * 4

    replayed = cli("dlq", "replay", "--as-new", "--yes", "--json").json
    assert (replayed["accepted"], replayed["duplicates"], len(target.jobs)) == (3, 1, 4)


def test_an_outage_stops_it_early_and_loses_nothing(cli, bus, target):
    bury(bus, "Rejected400", *numbered(range(1, 301)))
    target.always(503)
    assert "The target fails (HTTP 503)" in cli("dlq", "replay", "--yes", fails=True).error
    assert len(target.calls) < 50
    assert (dead_counts(bus).active, dead_counts(bus).locked) == (300, 0)


def test_it_stops_when_the_ledger_fails(cli, bus, target, tmp_path):
    bury(bus, "Rejected400", *numbered([1, 2]))

    def break_the_ledger(_call):
        with closing(sqlite3.connect(tmp_path / "ledger.db", timeout=30)) as ledger:
            ledger.execute("DROP TABLE IF EXISTS bridge_correlations")

    target.script = break_the_ledger
    assert "BRIDGE_DATABASE_URL" in cli("dlq", "replay", "--yes", fails=True).error
    assert (dead_counts(bus).active, dead_counts(bus).locked) == (2, 0)


def test_it_waits_out_a_request_limit(cli, bus, target):
    bury(bus, "Rejected400", *numbered(range(1, 31)))
    target.script = lambda call: Answer(429, headers={"Retry-After": "1"}) if len(target.calls) == 3 else None
    cli("dlq", "replay", "--newer-than", "1h")
    assert (len(target.jobs), bus.dead()) == (30, [])


def test_a_sessions_messages_go_in_order(cli, bridge, start_bus, target):
    bus = bridge.use(start_bus())
    bury(bus, "Rejected400", *(message(n, session_id="s") for n in range(1, 21)))
    cli("dlq", "replay", "--yes", SERVICEBUS_SESSIONS=True)
    assert target.posted() == list(range(1, 21))


def test_a_refused_edit_leaves_no_backup(cli, bus, target, tmp_path):
    bury(bus, "Broken", *numbered([1]))
    target.always(422)
    (tmp_path / "body.json").write_text("{}")
    cli("dlq", "replay", "--id", "m1", "--body", "body.json", fails=True)
    assert dead_ids(bus) == ["m1"] and not list(tmp_path.glob(".sbridge/*.jsonl"))
