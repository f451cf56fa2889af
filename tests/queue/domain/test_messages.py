"""Published messages, as the queue keeps them."""

import uuid

import pytest

from tests.queue.api.test_access import TOKENS, bearer
from tests.support.queue import ids

BRIDGE = {"worker": "bridge", "queues": ["sbridge.messages"], "kinds": ["publish:invoices"]}


def publish(queue, code=200, headers=None, parent_id="a", **fields):
    """Gives None if it is refused."""
    message = {"destination": "invoices", "type": "Issued", "body": {}, "idempotency_key": uuid.uuid4().hex}
    ask = {"job_id": parent_id, "attempt": 1, "publish": message | fields}
    reply = queue.expect(code, "POST", "/v1/work", {"worker": "test", "asks": [ask]}, headers)
    return reply.get("answers", [{}])[0].get("published", {}).get("job_id")


def test_only_a_claim_that_names_their_queue_gets_them(queue):
    first, second = publish(queue), publish(queue)
    publish(queue, destination="other")
    job = queue.add()
    assert ids(queue.claim()) == [job] and queue.claim(kinds=["publish:invoices"]) == []
    [taken] = queue.claim(**BRIDGE)
    # The call that makes the second one ready is an ordinary claim.
    finished = [{"job_id": first, "attempt": taken["attempt"], "ok": True}]
    assert queue.claim(finished=finished) == []
    assert ids(queue.claim(**BRIDGE)) == [second]


def test_one_jobs_messages_keep_their_order_through_retries_and_any_number_of_lapses(queue):
    first, _, others = publish(queue), publish(queue), publish(queue, parent_id="b")
    for _ in range(12):
        assert ids(queue.claim(**BRIDGE, lease=20, suspects=0)) == [first, others]
        queue.advance(21)
    queue.fail(*queue.claim(**BRIDGE), retry_after=5)
    assert queue.claim(**BRIDGE) == []
    queue.advance(5)
    assert sorted(ids(queue.claim(**BRIDGE))) == sorted([first, others])


def test_it_says_when_no_live_bridge_has_its_destination(queue):
    def reasons():
        queue.run(queue.service.timer.workers_seen.write())
        return {queue.job(message)["reason"], queue.jobs()[0]["reason"]}

    message, missing = publish(queue), {"destination: no live bridge has [destinations.invoices]"}
    queue.advance(61)
    queue.claim()
    assert reasons() == missing
    queue.work(**BRIDGE)
    assert reasons() == {None}
    queue.advance(61)
    assert reasons() == missing


def test_a_submit_can_neither_make_nor_read_one(start):
    queue = start(**TOKENS)
    publish(queue, 403, bearer("one"))
    message = publish(queue, headers=bearer("worker"))
    queue.expect(404, "GET", f"/v1/jobs/{message}", headers=bearer("one"))
    job = {"kind": "publish:invoices", "queue": "sbridge.messages"}
    queue.submit(bearer("admin"), 422, **job)
    queue.expect(422, "POST", "/v1/batches", {"on_finish": job}, bearer("admin"))


@pytest.mark.parametrize(
    "fields",
    [
        {"session_id": "s" * 129},
        {"properties": {"a": "x" * 16_000}},
        {"properties": {"a": [1]}},
        {"type": ""},
    ],
    ids=range(4),
)
def test_what_the_bus_would_refuse_is_refused_at_once(any_queue, fields):
    assert publish(any_queue, **fields) is None
