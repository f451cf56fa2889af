import time
from datetime import UTC, datetime, timedelta

import pytest

from bridge.admin.bridge_state import BridgeState, GateSummary
from bridge.admin.diagnosis import diagnose, with_backlog
from bridge.drain.bus import message_counts
from bridge.drain.bus.entity_properties import EntityProperties
from bridge.drain.domain.gate import GateState
from bridge.drain.domain.troubles import Code, Trouble
from bridge.drain.ledger.shared_state import Heartbeat
from tests.admin.helpers import bury, dead_counts, numbered, start_replica
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS, message
from tests.support.target import Answer
from tests.support.waiting import until


@pytest.mark.bus(partitions=1)
def test_with_only_a_connection_string_the_bridge_is_unknown(cli, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(message_counts, "MOST_PEEKED", 5)
    bury(bus, "Rejected400", *numbered(range(1, 8)))
    bus.send(message(1), message(2), message(3, scheduled_enqueue_time_utc=datetime.now(UTC) + timedelta(1)))
    shown = " ".join(cli("status").stdout.split())
    assert "backlog 2 oldest message" in shown
    assert "dead letters at least 5 (" in shown
    assert "needs Manage" in shown
    assert "bridge unknown (no bridge on" in shown
    assert list(tmp_path.iterdir()) == []
    assert (bus.counts().locked, dead_counts(bus).deliveries) == (0, 0)


def test_it_tells_outcomes_and_why_the_gate_is_shut(cli, bridge, bus, target, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    answers = {2: Answer(400), 3: Answer(503, headers={"Retry-After": "600"})}
    target.script = lambda call: answers.get(call.body["n"])
    bus.send(message(1), message(2))
    replica = start_replica(bridge)
    until(lambda: (bus.counts().completed, bus.counts().dead_lettered) == (1, 1))
    bus.send(message(3))
    until(lambda: replica.route.intake.gate.shut_reason and not replica.route.intake.unwritten)
    # The causes are written with the heartbeat, which follows the gate.
    until(lambda: any(cause["code"] == "target_error" for cause in cli("status", "--json").json["causes"]))
    status = cli("status", "--json").json
    assert (status["backlog"], status["dead_letters"], status["paused"]) == (1, 1, False)
    assert status["recent_outcomes"] == {"accepted": 1, "rejected": 1, "failed": 1}
    assert (status["gate"]["state"], status["gate"]["reason"]) == ("shut", "HTTP 503")
    assert [(cause["code"], cause["messages"]) for cause in status["causes"]] == [
        ("target_error", 1),
        ("throttled", 1),
    ]
    assert len(status["replicas"]) == 1
    assert status["last_tick_at"]


def test_what_a_key_may_not_see_is_unknown_and_not_zero(cli, start_bus):
    key = start_bus(keys={"sender": ["Send"]}).connection_string_for("sender")
    ran = cli("status", "--json", fails=True, SERVICEBUS_CONNECTION_STRING=key)
    assert (ran.json["backlog"], ran.json["dead_letters"]) == (None, None)
    assert "needs Listen" in ran.error


def test_a_session_entity_is_peeked_without_taking_a_session(cli, bridge, start_bus, monkeypatch):
    bus = bridge.use(start_bus(session_queues=["requests"]))
    bus.send(*(message(n, session_id=str(n)) for n in range(3)))
    status = cli("status", "--json", SERVICEBUS_SESSIONS=True).json
    assert (status["backlog"], status["dead_letters"]) == (3, 0)
    assert status["oldest_age_seconds"] is not None and bus.counts().deliveries == 0
    assert "waiting" in cli("trace", "2", SERVICEBUS_SESSIONS=True).stdout

    async def described(_bus):
        return EntityProperties(70_000, 3, "Active", True, timedelta(1), 10)

    monkeypatch.setattr(message_counts, "read_entity_properties", described)
    status = cli("status", "--json", SERVICEBUS_SESSIONS=True).json
    assert (status["backlog"], status["backlog_exact"], status["dead_letters"]) == (70_000, True, 3)


def test_each_cause_is_named_with_its_extent(bridge):
    now = time.time()

    def causes(*troubles, replicas=1, tick_at=now, backlog=7, **fields):
        live = (Heartbeat("r", tick_at, 30, 50, False, False, None, False, None, troubles),) * replicas
        state = BridgeState(**{"now": now, "last_seen_at": now, "live": live, "witnesses": live} | fields)
        return " ".join(
            each.in_full(now) for each in with_backlog(diagnose(state, bridge.load()), backlog, True)
        )

    assert causes() == causes(Trouble("of a newer replica")) == ""
    assert "The target fails (HTTP 500)" in causes(gate=GateSummary(GateState.SHUT, "HTTP 500"))
    assert "paused. It holds 7 message(s). The trouble began 5 min ago" in causes(paused_at=now - 300)
    assert "no live replica" in causes(replicas=0, last_seen_at=now - 7200)
    assert "no tick" in causes(tick_at=now - 600)
    assert "holds 6 message(s). The trouble began 9 s" in causes(
        Trouble(Code.THROTTLED, "HTTP 429", 3, now - 9), replicas=2
    )
    assert "ceiling reached" in causes(Trouble(Code.CEILING)) and not causes(Trouble(Code.CEILING), backlog=0)
    assert all(causes(Trouble(code)) for code in Code)


def test_pause_holds_a_replica_at_no_cost_until_resume(cli, bridge, bus, target):
    replica = start_replica(bridge)
    assert "1 live replica" in cli("pause").stdout
    until(lambda: replica.route.intake.paused)
    bus.send(message(1))
    assert "Held back: paused" in cli("status").stdout
    assert (target.calls, bus.active()[0].delivery_count) == ([], 0)
    assert cli("resume", "--json").json["warning"] is None
    until(lambda: bus.counts().completed == 1)


def test_a_pause_on_an_unused_ledger_warns_and_holds_for_the_first_start(cli, bridge, tmp_path):
    assert "BRIDGE_DATABASE_URL" in cli("resume").stderr
    assert list(tmp_path.iterdir()) == []
    ran = cli("pause")
    assert "No live replica was paused" in ran.stdout
    assert "BRIDGE_DATABASE_URL" in ran.stderr
    assert "BRIDGE_DATABASE_URL" in cli("pause", "--json").json["warning"]
    assert start_replica(bridge).route.intake.paused


def test_it_says_when_throttled_messages_fill_the_cap_and_resume_ends_their_wait(
    cli, bridge, bus, target, monkeypatch
):
    monkeypatch.setattr("bridge.drain.runtime.route.MOST_MESSAGES", 30)
    target.script = lambda call: Answer(429, headers={"Retry-After": "600"}) if call.body["n"] % 2 else None
    bus.send(*map(message, range(100)))
    replica = start_replica(bridge)
    until(lambda: len(replica.route.holds) == 30)
    until(lambda: any("held cap reached" in cause for cause in cli("status", "--json").json["not_draining"]))
    target.always(202)
    cli("resume")
    until(lambda: bus.counts().completed == 100, bus.counts)


def test_a_refusal_is_given_in_the_targets_words_and_probes_count_no_duplicates(
    cli, bridge, bus, target, database_url
):
    bridge.scale(0.1, *GATE_TIMINGS, *PROBE_TIMINGS)
    secrets = {"BRIDGE_TARGET_TOKEN": "hush-token", "BRIDGE_TARGET_URL": f"{target.url}?code=hush-code"}
    bridge.settings |= secrets | {"BRIDGE_DATABASE_URL": database_url}
    target.always(401, {"message": "missing subscription key: hush-token, hush-code"})
    words = "missing subscription key: ***, ***"
    bus.send(*map(message, range(1, 201)))
    replica = start_replica(bridge)
    until(lambda: cli("status", "--json").json["gate"]["target_answer"] == f"HTTP 401: {words}")
    until(lambda: words in cli("status").stdout)
    assert words in cli("doctor", fails=True).error

    until(lambda: replica.route.intake.probing and not replica.route.intake.receiving)
    until(lambda: not replica.route.consumer.busy)  # or a received message could end the outage
    target.script = lambda call: None
    until(lambda: bus.counts().completed == 200, bus.counts)
    assert replica.route.submitter.outcomes["duplicate"], "no probe was accepted"
    status = cli("status", "--json").json
    assert status["recent_outcomes"]["accepted"] == 200
    assert 0 < status["rate_per_second"] <= 3.33  # a slow machine takes longer than the rate's minute
    assert "duplicate" not in status["recent_outcomes"]
