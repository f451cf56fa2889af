"""`deliver` and `published`."""

from pathlib import Path

import pytest

from bridge import BridgeError, current_job, job
from bridge.testing import DeadLettered, InProcessQueue, PublishedMessage, as_job

ROUTES = """
[routes.orders]
queue = "orders"

[[routes.orders.rules]]
when = { type = "Placed" }
for_each = "{payload}"
kind = "pick"
args = { sku = "{item}", to = "{property.to}" }

[[routes.orders.rules]]
when = { type = "Viewed" }
ignore = true

[destinations.picked]
topic = "picked"
"""


@job
def pick(sku: int, to: str) -> None:
    for stage in ("Begun", "Done"):
        current_job().publish(to, {"sku": sku}, type=stage)


@pytest.fixture
def queue():
    Path("routes.toml").write_text(ROUTES)
    with InProcessQueue(pick, routes="routes.toml") as queue:
        yield queue


def placed(queue, body, to="picked", **fields):
    return queue.deliver(body, subject="Placed", properties={"to": to}, **fields)


def test_a_message_leads_to_its_jobs_and_what_they_publish(queue):
    assert len(placed(queue, [1, 2], correlation_id="c")) == 2
    assert {each.job.correlation_id for each in queue.run_until_idle()} == {"c"}
    told = [(each.type, each.body["sku"]) for each in queue.published]
    assert told == [("Begun", 1), ("Done", 1), ("Begun", 2), ("Done", 2)]


def test_a_duplicate_an_ignored_message_and_an_empty_list_make_no_job(queue):
    assert [len(placed(queue, body, message_id="m")) for body in ("[1]", b"[ 1 ]")] == [1, 0]
    assert queue.deliver({}, subject="Viewed") == placed(queue, []) == []


@pytest.mark.parametrize(
    ("body", "reason"), [("[2]", "CorrelationConflict"), ("[", "MalformedMessage"), (["x"], "Rejected422")]
)
def test_a_dead_letter_is_raised(queue, body, reason):
    placed(queue, [1], message_id="CorrelationConflict")
    with pytest.raises(DeadLettered) as raised:
        placed(queue, body, message_id=reason)
    assert raised.value.reason == reason


def test_a_destination_that_the_file_lacks_fails_the_test(queue):
    placed(queue, [1], to="typo")
    with pytest.raises(BridgeError, match=r"no \[destinations.typo\]"):
        queue.run_until_idle()


def test_without_routes_any_destination_is_kept_and_nothing_can_be_delivered():
    with InProcessQueue(pick) as queue:
        queue.client.submit(pick.call(1, "anywhere"))
        queue.run_until_idle()
        with pytest.raises(BridgeError, match="needs a routes file"):
            queue.deliver({})
    with as_job() as called:
        pick(1, "anywhere")
    first = PublishedMessage(destination="anywhere", type="Begun", body={"sku": 1})
    assert called.published == queue.published and called.published[0] == first
