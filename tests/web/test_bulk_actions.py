"""The filters of `GET /v1/jobs`, and retrying or cancelling all that match them, on both databases."""

from collections import Counter

from bridge.queue.api import bulk_actions as api
from bridge.queue.domain import bulk_actions
from tests.support.queue import ids


def act(queue, verb, cursor=None, between=lambda: None, **filters):
    done = Counter()
    while True:
        reply = queue.post(f"/v1/jobs/{verb}", {"cursor": cursor, **filters})
        done.update(reply["jobs"])
        between()
        if not (cursor := reply["next_cursor"]):
            return done


def test_every_filter_means_the_same_to_the_list_and_to_an_action(queue):
    batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
    hot = {"concurrency": {"key": 'h"öt'}}
    running, blocked, scheduled, grouped, other = ids(
        queue.bulk(
            [
                hot | {"correlation_id": "c"},
                hot | {"batch_id": batch_id, "correlation_id": "c"},
                hot | {"delay": 9, "queue": "slow"},
                {"concurrency": {"key": 'h"öt', "group": "db"}},
                {"kind": "other", "batch_id": batch_id},
            ]
        )
    )
    queue.take()
    for filters, matches in (
        ({"status": "pending"}, [blocked, scheduled, grouped, other]),
        ({"key": 'h"öt'}, [running, blocked, scheduled, grouped]),
        ({"key": 'h"öt', "status": "blocked"}, [blocked]),
        ({"key": 'h"öt', "group": "task", "status": "pending"}, [blocked, scheduled]),
        ({"key": "cold"}, []),
        ({"group": "db"}, [grouped]),
        ({"queue": "slow"}, [scheduled]),
        ({"batch_id": batch_id, "kind": "other"}, [other]),
        ({"correlation_id": "c", "status": "pending"}, [blocked]),
    ):
        assert ids(queue.jobs(**filters, limit=1)) == matches, filters
        preview = queue.post("/v1/jobs/cancel", filters | {"dry_run": True})
        assert preview["jobs"] == Counter(queue.statuses(matches)), filters

    assert act(queue, "cancel", key='h"öt', group="task") == {"running": 1, "blocked": 1, "scheduled": 1}
    assert ids(queue.jobs(key='h"öt', status="cancelled")) == [blocked, scheduled]
    assert act(queue, "retry", status="cancelled", correlation_id="c") == {"cancelled": 1}
    assert queue.statuses([blocked, scheduled, grouped]) == ["blocked", "cancelled", "ready"]


def test_retry_goes_oldest_first_once_each_and_spares_cancelled_and_later_jobs(queue, monkeypatch):
    monkeypatch.setattr(bulk_actions, "_JOBS_PER_CALL", 3)
    monkeypatch.setattr(api, "_JOBS_PER_TRANSACTION", 2)
    cancelled, *line = ids(queue.bulk([{"concurrency": {}, "max_attempts": 1}] * 8))
    queue.post(f"/v1/jobs/{cancelled}/cancel")
    started = []

    def fail_all():
        while jobs := queue.claim():
            started.extend(ids(jobs))
            queue.fail(*jobs)

    fail_all()
    preview = queue.post("/v1/jobs/retry", {"kind": "task", "dry_run": True})
    assert (preview["jobs"], preview["left_alone"]) == ({"failed": 7}, {"cancelled": 1})
    later = queue.add(max_attempts=1)
    fail_all()
    assert act(queue, "retry", preview["next_cursor"], fail_all, kind="task") == {"failed": 7}
    assert not act(queue, "retry", preview["next_cursor"], fail_all, kind="task")
    assert started == [*line, later, *line]


def test_cancel_lets_no_blocked_job_start_and_spares_later_jobs(queue, monkeypatch):
    monkeypatch.setattr(bulk_actions, "_JOBS_PER_CALL", 2)
    queue.bulk([{"concurrency": {}, "delay": 5}] * 5)
    holder = queue.add(concurrency={})  # newer than the jobs that it blocks
    queue.advance(5)
    later = []

    def watch():
        assert set(ids(queue.jobs(status="ready"))) <= {holder, *later}
        later.append(queue.add())

    assert act(queue, "cancel", between=watch, all=True) == {"blocked": 5, "ready": 1}
    assert queue.counts() == {"cancelled": 6, "ready": len(later)}


def test_an_action_that_could_be_a_mistake_is_refused(service):
    service.add()
    for verb, body, cause in (
        ("cancel", {}, "give a filter"),
        ("retry", {"kind": None}, "give a filter"),
        ("cancel", {"kind": ""}, "kind"),
        ("cancel", {"correlation_id": ""}, "correlation_id"),
        ("cancel", {"knid": "task"}, "knid"),
        ("cancel", {"all": True, "cursor": "9"}, "cursor"),
        ("retry", {"status": "pending"}, "cannot retry a job that is pending"),
    ):
        assert cause in service.expect(422, "POST", f"/v1/jobs/{verb}", body)["detail"]
    assert service.counts() == {"ready": 1}
