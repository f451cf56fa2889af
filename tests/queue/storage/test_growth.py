"""A backlog that a call has no use for costs it nothing. SQLite's steps are counted, so no timing enters."""

from sqlalchemy import Engine, event

from tests.support.queue import Clock, ticket

BACKLOGS = [
    {"queue": "unwanted"},
    {"queue": "unwanted", "rate_limit": {"key": "spare", "limit": 1}},
    {"concurrency": {"key": "full"}, "queue": "unwanted"},
    {"delay": 86_400},
]


def test_the_work_of_a_call_does_not_grow_with_the_backlog(start):
    steps = []

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    def steps_for_one_job():
        steps.clear()
        queue.add(concurrency={}, coalesce={}, rate_limit={"key": "spare", "limit": 1}, correlation_id="c")
        queue.advance(1)
        queue.work(finished=[ticket(queue.take(queues=["default"]), ok=True)])
        for query in ({"status": "running"}, {"queue": "unwanted"}, {"batch_id": batch_id}):
            queue.read("/v1/jobs", **query, limit=1)
            queue.read("/v1/jobs", **query, limit=1, cursor=3)
        return len(steps)

    event.listen(Engine, "connect", count_steps)
    try:
        queue = start(clock=Clock())
        batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
        costs = []
        for size in (3, 250):
            queue.bulk([job | {"batch_id": batch_id} for job in BACKLOGS] * size)
            costs.append(steps_for_one_job())
    finally:
        event.remove(Engine, "connect", count_steps)
    assert costs[1] < costs[0] * 1.2
