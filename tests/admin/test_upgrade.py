"""A ledger that revision 1 wrote opens whole, and commands that only read it leave it as it is.

The fixture holds what the released code wrote for these messages, each with the body {"n": n}:
1 (Subject OrderPlaced) accepted, its job still open; 2 accepted, its job failed, then resent; 3 rejected;
4 (OrderPlaced) answered 503; 5 accepted, its event unpublished; 9 (OrderPlaced) a conflict under the
correlation of 1, replayed as new.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import update

from bridge.db.engine import open_engine
from bridge.drain.ledger import store
from bridge.drain.settings import BusSettings
from tests.admin.helpers import bury
from tests.drain.events.conftest import Jobs, Listener, on_ledger
from tests.support.bridge import message
from tests.support.revisions import contents, restore, tables
from tests.support.waiting import until

RELEASED = json.loads(Path(__file__).with_name("ledger_revision_1.json").read_text())
FOR_EVER = 10**10


@pytest.fixture
def engine(bridge, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    opened = open_engine(database_url)
    yield opened
    opened.dispose()


@pytest.fixture
def revision_1(bridge, engine, monkeypatch):
    monkeypatch.setattr(BusSettings, "scope", RELEASED["scope"])  # it names the port of the bus
    bridge.settings |= {"BRIDGE_RETENTION_DAYS": FOR_EVER, "BRIDGE_JOB_MAX_AGE_SECONDS": FOR_EVER}
    # The database numbers the rows, so that PostgreSQL's sequences move too.
    unnumbered = {
        name: [{key: value for key, value in row.items() if key != "number"} for row in rows]
        for name, rows in RELEASED["tables"].items()
    }
    restore(engine, store._MIGRATIONS / "initial.py", "bridge_version", unnumbered)


@pytest.mark.usefixtures("revision_1")
def test_every_row_is_migrated_whole(bridge, engine):
    assert on_ledger(bridge, lambda ledger: ledger.exists())
    migrated = contents(engine)
    assert migrated.pop("bridge_version") != [{"version_num": "1"}]
    assert migrated.keys() >= RELEASED["tables"].keys()
    for name, rows in RELEASED["tables"].items():
        assert rows and [{key: row[key] for key in rows[0]} for row in migrated[name]] == rows


@pytest.mark.usefixtures("revision_1")
def test_no_request_makes_a_second_job_and_events_go_on(cli, bridge, bus, target, engine):
    with engine.begin() as connection:  # whatever this machine's date is
        connection.execute(update(tables(connection)["bridge_watches"]).values(due_at=0))
    Jobs(target).states[1] = {"status": "done"}
    listener = Listener(bus)
    bury(bus, "CorrelationConflict", message(9, "1", subject="OrderPlaced"))
    assert cli("dlq", "replay", "--as-new", "--yes", "--json").json["duplicates"] == 1

    bridge.start(SERVICEBUS_RESPONSE_QUEUE="responses")
    listener.hears(5, "accepted")
    listener.hears(1, "succeeded")
    bus.send(message(1, subject="OrderPlaced"), message(2), message(4, subject="OrderPlaced"))
    until(lambda: bus.counts().completed == 3, bus.counts)
    keys = [call.headers["Idempotency-Key"] for call in target.calls if call.method == "POST"]
    assert keys == [RELEASED["idempotency_keys"]["4"]]
    assert listener.hears(2, "failed:failed")[0]["error"] == "out of paper"


@pytest.mark.usefixtures("revision_1")
def test_commands_that_read_say_what_to_do_and_leave_it_as_it_is(cli, engine):
    before = contents(engine)
    for command in (["status"], ["trace", "m2"], ["pause"], ["resume"]):
        assert "start this version's bridge" in cli(*command, fails=True).error
    assert contents(engine) == before


def test_commands_that_read_create_no_table(cli, engine):
    assert contents(engine) == {}
    assert "no bridge" in cli("status", "--json").json["unknown"]["bridge"]
    assert "nothing was found" in cli("trace", "m1", fails=True).error
    cli("resume")
    assert contents(engine) == {}


def test_commands_refuse_a_ledger_from_a_newer_version(cli, tmp_path):
    cli("pause")
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE bridge_version SET version_num = 'x'")
    assert "newer version" in cli("resume", fails=True).error
