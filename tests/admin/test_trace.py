import asyncio
import sqlite3
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import text

from bridge.admin.story import Entry, timeline_of
from bridge.admin.target_queries import JobAddress, read_job
from bridge.drain.ledger.store import Ledger
from tests.admin.helpers import bury, fail_a_child, run_an_order, start_replica
from tests.support.bridge import message
from tests.support.queue import RunningQueue
from tests.support.target import Answer
from tests.support.waiting import until


def test_any_id_finds_the_request_and_its_job(cli, bridge, bus, target, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url

    def script(call):
        if call.method == "GET":
            return Answer(200, {"status": "failed", "error": "\x1b[2Jboom"})
        return Answer(202, {"job_id": f"job/{call.body['n']}", "status_url": "http://127.0.0.1:1/elsewhere"})

    target.script = script
    replica = start_replica(bridge)
    sent = message(1, "a", message_id="m1"), message(1, "a", message_id="m2"), message(2, "m1")
    for count, each in enumerate(sent, 1):
        bus.send(each)
        until(lambda count=count: bus.counts().completed == count)
    replica.stop()

    for wanted in ("a", " a ", "m2", "job/1"):
        [story] = cli("trace", wanted, "--json").json["requests"]
        assert (story["correlation_id"], story["verdict"], story["tries"]) == ("a", "accepted", 1)
        assert [step["outcome"] for step in story["steps"]] == ["accepted", "duplicate"]
        assert story["job"]["status"] == "failed"
    assert target.calls[-1].path == "/v1/jobs/job%2F1"
    assert [story["correlation_id"] for story in cli("trace", "m1", "--json").json["requests"]] == ["a", "m1"]
    timeline = cli("trace", "job/1", "--json").json["timeline"]
    assert [(entry["stage"], entry["what"], entry["message_id"]) for entry in timeline] == [
        ("bus", "sent", "m1"),
        ("verdict", "accepted", "m1"),
        ("bus", "sent", "m2"),
        ("verdict", "duplicate", "m2"),
        ("job", "failed", None),
    ]
    assert r"failed (\x1b[2Jboom)" in cli("trace", "a").stdout


def test_a_rejection_shows_its_tries_and_its_dead_letter(cli, bridge, bus, target):
    target.script = lambda call: Answer(422, {"detail": "no such product"})
    bus.send(message(1, "a", message_id="m1"))
    start_replica(bridge)
    until(lambda: bus.counts().dead_lettered)
    shown = " ".join(cli("trace", "m1").stdout.split())
    assert "├ rejected (Rejected422)" in shown
    assert "└ dead-lettered (Rejected422: no such product)" in shown
    timeline = cli("trace", "m1", "--json").json["timeline"]
    assert [entry["what"] for entry in timeline] == ["sent", "rejected", "dead-lettered"]


def test_a_scheduled_message_says_when_it_is_due(cli, bus):
    due = datetime.now(UTC) + timedelta(hours=5)
    bus.send(message(1, "a", scheduled_enqueue_time_utc=due))
    assert f"scheduled  {due:%Y-%m-%d %H:%M:%S} UTC" in cli("trace", "a").stdout


@pytest.mark.bus(partitions=1)
def test_without_the_ledger_it_looks_on_the_bus(cli, bus, tmp_path):
    bury(bus, "TTLExpiredException", message(1, "a"), message(2, "b"))
    bus.send(message(3, "a"))
    found = cli("trace", "a", "--json").json
    assert [letter["reason"] for letter in found["dead_letters"]] == ["TTLExpiredException"]
    assert [letter["sequence_number"] for letter in found["waiting"]] == [3]
    assert "BRIDGE_DATABASE_URL" in found["notes"][0]
    assert "nothing was found" in cli("trace", "A", fails=True).error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(404), "HTTP 404"),
        (Answer(200, b"ok"), "no status"),
        (Answer(200, b"<html>"), "an HTML page"),
        (Answer(hang_up=True), "cut"),
    ],
)
def test_a_job_that_cannot_be_read_is_unknown_with_the_cause(bridge, target, answer, cause):
    target.script = lambda call: answer
    job = asyncio.run(read_job(bridge.load(BRIDGE_TARGET_URL=f"{target.url}/?code=k"), JobAddress("..")))
    assert job.status == "unknown"
    assert cause in job.detail
    assert target.calls[0].path == "/v1/jobs/%2E%2E?code=k"


@pytest.mark.bus(partitions=1)
def test_every_message_under_the_id_is_shown_beside_a_success(cli, bridge, bus):
    Path("routes.toml").write_text('[routes.r]\nqueue = "requests"\nrules = [{ kind = "k" }]')
    bridge.settings["BRIDGE_ROUTES_FILE"] = "routes.toml"
    guid = uuid.UUID(int=2**100)
    bus.send(message(1, guid.hex, message_id="done"))
    bridge.drain(rules=[{"kind": "k"}], SERVICEBUS_DRAIN_MAX_MESSAGES=1)
    bury(bus, "TTLExpiredException", message(2, guid.hex, message_id="dead"))
    due = datetime.now(UTC) + timedelta(hours=5)
    bus.send(message(3, guid.hex, message_id="later", scheduled_enqueue_time_utc=due))
    bus.send(message(4, guid.hex, message_id="next"), message(5, "other"))
    for wanted in (guid.hex, str(guid)):
        timeline = cli("trace", wanted, "--json").json["timeline"]
        assert {each["message_id"]: each["what"] for each in timeline if each["message_id"]} == {
            "done": "accepted",
            "dead": "dead-lettered",
            "later": "scheduled",
            "next": "waiting",
        }


def test_a_message_that_has_expired_is_not_said_to_wait(cli, bridge, start_bus):
    bus = bridge.use(start_bus(clock=lambda: time.time() - 3600))
    bus.send(message(1, "a", message_id="m", time_to_live=timedelta(minutes=30)))
    assert "It will not be delivered" in cli("trace", "a").stdout
    assert cli("trace", "a", "--json").json["timeline"][-1]["what"] == "expired"


def test_a_request_whose_job_was_lost_still_shows_its_acceptance(cli, bridge, bus, tmp_path):
    bus.send(message(1, "a"))
    bridge.drain(SERVICEBUS_DRAIN_MAX_MESSAGES=1)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE bridge_correlations SET state = 'unknown'")
    [request] = cli("trace", "a", "--json").json["requests"]
    assert (request["verdict"], [step["outcome"] for step in request["steps"]]) == ("accepted", ["accepted"])


def test_a_childs_short_id_leads_to_its_message_if_the_queue_is_known(cli, bridge, bus, tmp_path):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        child = run_an_order(bridge, bus, queue)
        shown = cli("trace", child[-8:], QUEUE_URL=queue.url).stdout
        assert (
            "message  placed  Placed" in shown and "job  charge  failed (CardError: card declined)" in shown
        )
        assert child in cli("jobs", "retry", child[-8:], QUEUE_URL=queue.url).stdout
        assert (
            "in the ledger, the waiting messages, the dead letters;"
            in cli("trace", child[-8:], fails=True).error
        )


def test_a_submit_token_sees_how_a_child_stands_and_can_guess_no_id(tmp_path):
    with RunningQueue(
        f"sqlite:///{tmp_path}/queue.db", QUEUE_SUBMIT_TOKENS="submit", QUEUE_ADMIN_TOKENS="admin"
    ) as queue:
        queue.http.headers["Authorization"] = "Bearer admin"
        job_id = queue.add()
        child = fail_a_child(queue, queue.take())
        queue.http.headers["Authorization"] = "Bearer submit"
        story = queue.read(f"/v1/jobs/{job_id}/story")
        assert [each["error_type"] for each in story["children"]] == ["CardError", None]
        assert not any(word in str(story) for word in (child, "declined", "Issued"))
        queue.expect(404, "GET", f"/v1/jobs/{job_id[-8:]}")
        queue.expect(403, "GET", f"/v1/stories?search={job_id}")


def test_a_verdict_follows_its_message_although_the_buss_clock_is_ahead():
    sent_at = datetime(2030, 1, 1, tzinfo=UTC)
    verdict = Entry(sent_at - timedelta(seconds=1), "verdict", "accepted")
    timeline = timeline_of([Entry(sent_at, "bus", "sent", below=[verdict])])
    assert [entry.what for entry in timeline] == ["sent", "accepted"]


def test_a_slow_reading_of_the_databases_clock_does_not_set_the_ledgers_back(postgres, monkeypatch):
    slow = text("SELECT date_part('epoch', statement_timestamp()) FROM pg_sleep(0.3)")
    monkeypatch.setattr("bridge.drain.ledger.store._READ_CLOCK", slow)
    with closing(Ledger(postgres.new_database(), "scope")) as ledger:
        asyncio.run(ledger.read(lambda _: None))
        assert time.time() - 0.01 <= ledger.now()
