"""Revision 4 of the ledger, on rows as revision 3 held them."""

import shutil
import time

import pytest
from sqlalchemy import insert

from bridge.db.engine import open_engine
from bridge.db.migrate import migrate
from bridge.drain.ledger import store
from tests.drain.events.conftest import on_ledger
from tests.support.revisions import contents, tables
from tests.support.waiting import until

RELEASED = ("initial.py", "subject_and_error_type.py", "leases_and_target_answer.py")
REQUEST = {"id": "1", "correlation": "1"}
WATCH = REQUEST | {"key": "k", "job_id": "job-1", "path": "/jobs/1", "misses": 0}


def rows_of(scope):
    now = time.time()
    accepted = {"fingerprint": "f", "state": "accepted", "fence": "a", "job_order": "1-1", "job_id": "job-1"}
    counts = {"lease_until": 0, "updated_at": now, "tries": 1, "denials": 0}
    rejected = {"job_order": "1-2", "outcome": "rejected", "reason": "Rejected400", "at": now}
    event = {"key": "k", "event_id": "k", "status": "accepted", "at": now, "queued_at": now}
    times = {"accepted_at": now, "polled_at": now, "due_at": now}
    no_status_url = times | {"key": "n", "path": None, "due_at": now + 7 * 86400}
    lease = {"fence": "partitions", "lease_until": now - 1, "leases": '{"1": ["a", 0]}'}
    return {
        "bridge_correlations": [REQUEST | accepted | counts | {"scope": scope}],
        "bridge_history": [REQUEST | rejected | {"scope": "removed"}],
        "bridge_events": [REQUEST | event | {"scope": scope}],
        "bridge_watches": [WATCH | times | {"scope": scope}, WATCH | no_status_url | {"scope": scope}],
        "bridge_publishers": [lease | {"scope": scope}],
    }


@pytest.fixture
def engine(bridge, database_url, tmp_path):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
    (folder := tmp_path / "released").mkdir()
    for name in RELEASED:
        shutil.copy(store._MIGRATIONS / name, folder)
    opened = open_engine(database_url)
    with opened.begin() as connection:
        migrate(connection, folder, "bridge_version")
        for name, rows in rows_of(bridge.load().scope).items():
            connection.execute(insert(tables(connection)[name]), rows)
    yield opened
    opened.dispose()


def test_every_row_is_kept_and_each_scope_gets_a_retention(bridge, engine):
    before = contents(engine)
    assert before.pop("bridge_version") == [{"version_num": "3"}]
    assert on_ledger(bridge, lambda ledger: ledger.exists())
    after = contents(engine)
    for name, rows in before.items():
        assert [{key: row[key] for key in rows[0]} for row in after[name]] == rows
    retentions = {row["scope"]: row["days"] for row in after["bridge_retentions"]}
    assert retentions == {bridge.load().scope: 30, "removed": 30}


def test_its_events_go_on(bridge, engine, jobs, listener):
    jobs.states[1] = {"status": "done"}
    bridge.start()
    listener.hears(1, "accepted", "succeeded")
    until(lambda: not contents(engine)["bridge_watches"])
    assert len(listener.events()) == 2
