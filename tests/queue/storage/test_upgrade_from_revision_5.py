"""A queue that revision 5 wrote opens whole, and its jobs get what later revisions promise.

The fixture holds the rows that the released code wrote, and what its API answered about them.
"""

import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import insert, text

from bridge.db.engine import open_engine
from bridge.db.migrate import migrate
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.policies import Concurrency
from bridge.queue.storage.opening import MIGRATIONS
from tests.support.queue import Clock, ids
from tests.support.revisions import contents, tables

RELEASED = json.loads(Path(__file__).with_name("queue_revision_5.json").read_text())
IDS = RELEASED["ids"]
DAY = 86_400


@pytest.fixture
def engine(database_url, tmp_path):
    (revisions := tmp_path / "revisions").mkdir()
    for name in ("initial", "error_type", "narrow_rows", "attempt_details", "priority_bands"):
        shutil.copy(MIGRATIONS / f"{name}.py", revisions)
    engine = open_engine(database_url)
    with engine.begin() as connection:
        migrate(connection, revisions, "queue_version")
        made = tables(connection)
        for name, rows in RELEASED["tables"].items():
            connection.execute(insert(made[name]), rows)
        if engine.name == "postgresql":
            connection.execute(text("SELECT setval('queue_job_seq', max(seq)) FROM queue_requests"))
            connection.execute(text("UPDATE queue_lanes SET band = priority"))  # SQLite has only one band
    yield engine
    engine.dispose()


@pytest.fixture
def queue(start, database_url, engine):
    return start(database_url, clock=Clock(RELEASED["now"]))


def test_every_row_is_kept_and_its_work_goes_on(queue, engine):
    migrated = contents(engine)
    for name, rows in RELEASED["tables"].items():
        assert name == "queue_lanes" or len(migrated[name]) == len(rows)  # lanes are listed anew
    assert all(old.items() <= new.items() for old, new in zip(RELEASED["jobs"], queue.jobs(), strict=True))
    assert queue.job(IDS["cancelling"])["cancelling"]
    assert queue.work(renew=[{"job_id": IDS["cancelling"], "attempt": 1}])["lost"] == [IDS["cancelling"]]
    assert queue.take(kinds=["crashes"])["crashed"]
    queue.post(f"/v1/batches/{IDS['batch']}/close")
    assert queue.take(kinds=["finish"])["callback_of"]["batch_id"] == IDS["batch"]


def test_pending_jobs_keep_their_order_and_a_new_tenant_takes_turns_with_them(queue):
    kinds = ["sync", "crashes"]
    ready = [job for job in queue.jobs(status="ready") if job["kind"] in kinds]
    later, tenants = queue.add(kind="sync"), [queue.add(kind="sync", tenant="new") for _ in range(9)]
    claimed = ids(queue.claim(kinds=kinds))
    assert len(ready) > 1 and [each for each in claimed if each not in tenants] == [*ids(ready), later]
    assert claimed.index(tenants[0]) == 1


def test_an_order_that_had_started_supersedes_older_ones(queue):
    assert queue.claim(kinds=["price"]) == []
    assert queue.status(IDS["older"]) == "discarded"
    price = {"kind": "price", "coalesce": {"key": "sku", "mode": "replace"}}
    results = queue.bulk([price | {"job_order": order} for order in ("10-1", "10-2")])
    assert [result["outcome"] for result in results] == ["discarded", "created"]


def test_a_child_s_receipt_lasts_as_long_as_its_parent(queue):
    child = {"kind": "child", "idempotency_key": f"{IDS['parent']}:child:digest:0"}
    queue.advance(40 * DAY)
    queue.sweep()
    assert queue.add(**child) == IDS["child"]
    assert queue.add(kind="other", idempotency_key="unrelated") != IDS["unrelated"]
    queue.expect(200, "DELETE", f"/v1/jobs/{IDS['parent']}")
    queue.advance(2 * DAY)
    queue.sweep()
    assert queue.add(**child) != IDS["child"]


def test_a_lower_limit_binds_its_pending_jobs(start, database_url, engine):
    def sync(shop: str): ...

    jobs = {"sync": JobDefinition(sync, kind="sync", concurrency=Concurrency(key="{shop}", limit=1))}
    queue = start(database_url, clock=Clock(RELEASED["now"]), jobs=jobs)
    assert ids(queue.claim(kinds=["sync"])) == ids(queue.jobs(kind="sync"))[:1]
