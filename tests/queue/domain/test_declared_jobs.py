"""A service that was given a module of jobs: its checks, and its recurring jobs."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.policies import Coalesce, Concurrency, RateLimit
from bridge.queue.domain.recurring import next_time
from tests.support.queue import Clock


def reindex(product_id: int = 0): ...


def declare(**options):
    return {"reindex": JobDefinition(reindex, kind="reindex", **options)}


def test_declared_policies_apply_and_wrong_calls_are_refused_by_field(start):
    queue = start(jobs=declare(coalesce=Coalesce(key="{product_id}")))
    results = queue.bulk([{"kind": "reindex", "args": {"product_id": n}} for n in (7, 7, 10**20)])
    assert [result["outcome"] for result in results] == ["created", "coalesced", "created"]
    for field, job in [
        ("kind", {"kind": "unheard_of"}),
        ("product_id", {"kind": "reindex", "args": {"product_id": "seven"}}),
        ("coalesce", {"kind": "reindex", "coalesce": {"key": "other"}}),
    ]:
        assert field in queue.submit(code=422, **job)["detail"]
        assert field in queue.expect(422, "POST", "/v1/batches", {"on_finish": job})["detail"]


def test_a_recurring_job_runs_once_a_period_and_once_after_downtime(start, database_url):
    clock, jobs = Clock(), declare(cron="*/5 * * * *", concurrency=Concurrency())
    with start(database_url, clock=clock, jobs=jobs) as queue:
        for seconds, expected in [(299, {}), (1, {"ready": 1}), (300, {"ready": 1, "blocked": 1})]:
            queue.advance(seconds)
            assert queue.counts() == expected
    clock.now += 3600
    with start(database_url, clock=clock, jobs=jobs) as queue:
        queue.advance(1)
        queue.advance(1)
        assert len(queue.jobs()) == 3
    with start(database_url, clock=clock, jobs=declare(cron="0 0 1 1 *")) as queue:
        queue.advance(3600)
        assert len(queue.jobs()) == 3
    assert start(database_url, clock=clock, jobs=declare()).sql("SELECT id FROM queue_recurring") == []


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "03-27 12:00", ["03-28 01:00", "03-29 00:30"]),  # 02:30 is skipped: it runs at 03:00
        ("30 2 * * *", "10-30 12:00", ["10-31 00:30", "11-01 01:30"]),  # 02:30 comes twice: it runs once
        ("30 2 * * *", "10-31 01:10", ["11-01 01:30", "11-02 01:30"]),
        ("0 * * * *", "10-30 23:30", ["10-31 00:00", "10-31 01:00", "10-31 02:00"]),
        ("*/30 * * * *", "10-31 00:45", ["10-31 01:00", "10-31 01:30", "10-31 02:00"]),
    ],
)
@pytest.mark.parametrize("seconds", ["", "0 "])
def test_recurring_times_across_daylight_saving_changes(seconds, cron, after, expected):
    time = datetime.fromisoformat(f"2027-{after}Z").timestamp()
    for utc in expected:
        time = next_time(seconds + cron, "Europe/Berlin", time)
        assert f"{datetime.fromtimestamp(time, UTC):%m-%d %H:%M}" == utc


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("03-28 00:59:59", ["03-28 01:00:10", "03-28 01:00:40", "03-29 00:30:10"]),
        ("10-31 00:30:10", ["10-31 00:30:40", "11-01 01:30:10"]),
    ],
)
def test_each_second_of_a_fixed_time_comes_once_over_a_clock_change(after, expected):
    time = datetime.fromisoformat(f"2027-{after}Z").timestamp()
    for utc in expected:
        time = next_time("10,40 30 2 * * *", "Europe/Berlin", time)
        assert f"{datetime.fromtimestamp(time, UTC):%m-%d %H:%M:%S}" == utc


def test_another_kind_cannot_change_a_declared_groups_limit(start):
    jobs = declare(concurrency=Concurrency(limit=2), rate_limit=RateLimit(group="api", limit=5, per=60))
    queue = start(jobs=jobs | {"task": JobDefinition(reindex, kind="task")})
    for option, policy in [
        ("concurrency", {"group": "reindex", "limit": 100}),
        ("concurrency", {"group": "reindex", "key": "other"}),
        ("rate_limit", {"group": "api", "limit": 6, "per": 60}),
        ("rate_limit", {"group": "api", "limit": 5}),
    ]:
        job = {"kind": "task", option: policy}
        assert queue.submit(code=422, **job)["detail"].startswith(f"{option}: job reindex declares")
        assert queue.bulk([job])[0]["code"] == 422
        for batch in ({"jobs": [job]}, {"on_finish": job}):
            queue.expect(422, "POST", "/v1/batches", batch)
    queue.add(
        concurrency={"group": "reindex", "limit": 2}, rate_limit={"group": "api", "limit": 5, "per": 60}
    )
    queue.add(concurrency={"group": "api", "limit": 100})


def test_a_decimal_is_checked_and_keyed_by_its_exact_value(start):
    def pay(total: Decimal): ...

    queue = start(jobs={"pay": JobDefinition(pay, kind="pay", concurrency=Concurrency(key="{total}"))})
    totals = ["10.5", "12345678901234567.88", "12345678901234567.89"]
    for total in [*totals, "10.50", "12345678901234567.890"]:
        queue.expect(202, "POST", "/v1/jobs", b'{"kind": "pay", "args": {"total": %s}}' % total.encode())
    assert sorted(key for (key,) in queue.sql('SELECT "key" FROM queue_slots')) == totals


def test_with_any_kind_other_kinds_are_taken_and_the_declarations_still_hold(start):
    queue = start(jobs=declare(concurrency=Concurrency(limit=1, group="db")), any_kind=True)
    answers = queue.bulk([{"kind": "reindex"}, {"kind": "reindex"}, {"kind": "other"}])
    assert [answer["status"] for answer in answers] == ["ready", "blocked", "ready"]
    queue.submit(code=422, kind="other", concurrency={"group": "db", "limit": 100})
