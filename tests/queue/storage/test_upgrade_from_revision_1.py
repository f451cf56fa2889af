"""A queue that revision 1 wrote opens whole, and its work goes on.

The fixture holds the rows that the released code wrote, and what its API answered about them.
"""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import MetaData, Table, text

from bridge.db.engine import open_engine
from bridge.queue.storage import opening
from tests.support.queue import Clock, ids
from tests.support.revisions import contents, restore
from tests.support.waiting import until

RELEASED = json.loads(Path(__file__).with_name("queue_revision_1.json").read_text())
IDS = RELEASED["ids"]


@pytest.fixture
def engine(database_url):
    engine = open_engine(database_url)
    restore(engine, opening.MIGRATIONS / "initial.py", "queue_version", RELEASED["tables"])
    if engine.name == "postgresql":
        with engine.begin() as connection:
            connection.execute(text("SELECT setval('queue_job_seq', max(seq)) FROM queue_jobs"))
    yield engine
    engine.dispose()


@pytest.fixture
def upgraded(start, database_url, engine):
    return start(database_url, clock=Clock(RELEASED["now"]))


def narrowed(found, like):
    return [{key: each[key] for key in like[0]} for each in found]


def comparable(rows):
    """A job that has ended cannot be shed, so it no longer stores that flag."""
    return Counter(
        frozenset((row | {"sheddable": False} if row.get("ended_at") else row).items()) for row in rows
    )


def test_every_row_is_kept_and_reads_as_it_did(upgraded, engine):
    migrated = contents(engine)
    assert migrated.pop("queue_version") != [{"version_num": "1"}]
    stages = [row["seq"] for stage in ("pending", "running", "ended") for row in migrated[f"queue_{stage}"]]
    assert sorted(stages) == sorted(job["seq"] for job in RELEASED["tables"]["queue_jobs"])
    for name, rows in RELEASED["tables"].items():
        assert comparable(narrowed(migrated[name], rows)) == comparable(rows)
    assert narrowed(upgraded.jobs(), RELEASED["jobs"]) == RELEASED["jobs"]
    assert {path: upgraded.read(path) for path in RELEASED["answers"]} == RELEASED["answers"]


def test_keys_limits_and_batches_go_on(upgraded):
    queue = upgraded
    repeated = b'{"kind": "task", "args": {"total": 10.50}, "idempotency_key": "first"}'
    assert queue.expect(202, "POST", "/v1/jobs", repeated)["job_id"] == IDS["succeeded"]
    assert ids(queue.jobs(correlation_id="order-1")) == [IDS["succeeded"]]
    joined = queue.submit(kind="digest", args={"n": 3}, coalesce={"mode": "collect"})
    assert joined["job_id"] == IDS["collecting"]
    assert ids(queue.claim()) == [IDS["lapsed"]]
    assert queue.finish({"job_id": IDS["running"], "attempt": 1}) == []
    assert ids(queue.claim()) == [IDS["blocked"]]
    queue.advance(30)
    digest, paced = sorted(queue.claim(), key=lambda job: job["kind"] != "digest")
    assert (digest["calls"], paced["job_id"]) == ([{"n": 1}, {"n": 2}, {"n": 3}], IDS["paced"])
    queue.post("/v1/queues/held/resume")
    queue.run_next(kinds=["member"])
    assert queue.take()["callback_of"]["metadata"] == {"album": 7}


def test_old_errors_are_listed_and_old_lapses_still_count(upgraded):
    [lapse] = upgraded.read(f"/v1/jobs/{IDS['lapsed']}/attempts")["attempts"]
    assert "lease lapsed" in lapse["error"] and lapse["traceback"] is None
    for expected in ("ready", "failed"):
        job = upgraded.take(kinds=["lapsed"], lease=1)
        assert (job["traceparent"], job["trace_links"], job["progress"]) == (None, [], None)
        upgraded.advance(1)
        assert upgraded.status(IDS["lapsed"]) == expected


def test_old_and_new_jobs_are_claimed_in_one_order(start, database_url, engine):
    priorities = [0, 11, -10, 9, 10, -11, -9]
    model = next(job for job in RELEASED["tables"]["queue_jobs"] if job["id"] == IDS["lapsed"])
    jobs = [
        model | {"seq": seq, "id": f"{seq:032x}", "kind": "ranked", "priority": priority, "lapses": 0}
        for seq, priority in enumerate(priorities, 100)
    ]
    with engine.begin() as connection:
        connection.execute(Table("queue_jobs", MetaData(), autoload_with=connection).insert(), jobs)
        if engine.name == "postgresql":
            connection.execute(text("SELECT setval('queue_job_seq', 200)"))
    queue = start(database_url, clock=Clock(RELEASED["now"]))
    queue.bulk([{"kind": "ranked", "priority": priority} for priority in priorities])
    claimed = [queue.take(kinds=["ranked"])["priority"] for _ in priorities * 2]
    assert claimed == sorted(priorities * 2)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_old_service_stores_its_last_job_before_the_upgrade_and_none_after(start, database_url, engine):
    model = next(job for job in RELEASED["tables"]["queue_jobs"] if job["id"] == IDS["lapsed"])
    insert = "INSERT INTO queue_jobs SELECT * FROM json_populate_recordset(NULL::queue_jobs, %s)"

    def submit(seq):
        job = model | {"seq": seq, "id": f"{seq:032x}", "kind": "late"}
        old.execute(insert, [json.dumps([job])], prepare=True)
        return job["id"]

    with psycopg.connect(database_url) as old, ThreadPoolExecutor() as pool:
        job_id = submit(100)
        starting = pool.submit(start, database_url, clock=Clock(RELEASED["now"]))
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'queue_jobs'::regclass AND NOT granted"
        until(lambda: old.execute(waiting).fetchone())
        old.commit()
        upgraded = starting.result()
        with pytest.raises(psycopg.Error):
            submit(101)
        old.rollback()
    assert ids(upgraded.claim(kinds=["late"])) == [job_id]
