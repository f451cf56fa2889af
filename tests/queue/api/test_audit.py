"""The queue's audit trail."""

import re

from structlog.testing import capture_logs

from tests.support.identity import bearer
from tests.support.queue import Clock

DAY = 86_400


def test_each_action_is_recorded_once_with_its_count_and_no_token(start):
    queue = start(QUEUE_ADMIN_TOKENS="s3cret", clock=Clock())
    queue.http.headers.update(bearer("s3cret"))
    batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
    job_id = queue.add(args={"card": "private"})
    queue.bulk([{"tenant": "private"}] * 2 + [{"batch_id": batch_id}])
    with capture_logs() as logs:
        for path, body in [
            (f"/v1/jobs/{job_id}/cancel", None),
            (f"/v1/jobs/{job_id}/retry", None),
            ("/v1/jobs/cancel", {"tenant": "private"}),
            ("/v1/queues/default/pause", None),
            (f"/v1/batches/{batch_id}/cancel", None),
        ]:
            queue.advance(1)
            queue.post(path, body)
    queue.expect(409, "POST", f"/v1/jobs/{job_id}/retry")

    first = queue.read("/v1/audit", limit=3)
    trail = (first["actions"] + queue.read("/v1/audit", cursor=first["next_cursor"])["actions"])[::-1]
    expected = [("cancel", 1), ("retry", 1), ("cancel", 2), ("pause", None), ("cancel", 1)]
    assert [(each["action"], each["count"]) for each in trail] == expected
    assert job_id in trail[0]["subject"] and batch_id in trail[-1]["subject"]
    assert all(re.fullmatch("token [0-9a-f]{8}", each["who"]) for each in trail)
    logged = [each for each in logs if each["event"] == "operator_action"]
    assert len(logged) == 5 and not re.search("private|s3cret", str(logged))


def test_it_outlives_its_jobs_and_is_kept_for_400_days(start):
    queue = start(clock=Clock())
    queue.post(f"/v1/jobs/{queue.add()}/cancel")
    for days, left in [(399, 1), (2, 0)]:
        queue.advance(days * DAY)
        queue.sweep()
        assert (queue.jobs(), len(queue.read("/v1/audit")["actions"])) == ([], left)
