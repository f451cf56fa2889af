"""`sbridge drain`, run again and again."""

import pytest

from bridge.drain.domain.verdict import Reply
from tests.drain.flow.world import ACCEPT, FAIL, by_tenant


@pytest.mark.parametrize("sessions", [False, True])
def test_runs_during_an_outage_cost_nothing_more_even_if_releases_count(new_world, sessions):
    world = new_world(lambda *_: FAIL, replicas=0, count_releases=True, SERVICEBUS_SESSIONS=sessions)
    world.send("good", 3)
    assert [world.drain().outage for _ in range(4)] == ["HTTP 500"] * 4
    assert max(message.deliveries for message in world.messages) == 1 and world.broker.locked == 0
    world.answer = by_tenant
    assert world.drain().outage is None and not world.broker.messages


def test_runs_do_not_keep_probing_the_same_bad_message(new_world):
    world = new_world(replicas=0)
    world.send("failing")
    assert world.drain().outage
    world.send("good")
    world.send("failing")
    for _ in range(2):
        world.drain()
    assert world.of("good")[0].accepted_at


def test_retry_after_outlasts_a_run(new_world):
    world = new_world(lambda *_: Reply(429, retry_after=600), replicas=0)
    world.send("good", 5)
    assert [world.drain().outage for _ in range(2)] == ["HTTP 429"] * 2
    assert world.posts() == 5 and world.now < 30


def test_runs_keep_the_back_off_and_spend_no_budget_on_it(new_world):
    world = new_world(replicas=0, ceiling=4, SERVICEBUS_DRAIN_CONCURRENCY=1)
    for tenant in ("failing", "limited", "deferred"):
        world.send(tenant)
    world.send("good", 9)
    assert [world.drain().counts.submitted for _ in range(3)] == [1, 4, 4]
    assert world.posts() == 12 and [each.deliveries for each in world.broker.messages.values()] == [1] * 3


@pytest.mark.parametrize(
    ("tenants", "outage"),
    [
        ("failing good good good", None),
        ("failing good failing", None),
        ("good failing failing", "HTTP 500"),
    ],
)
def test_a_run_reports_no_outage_if_an_acceptance_followed_a_failure(new_world, tenants, outage):
    world = new_world(replicas=0, SERVICEBUS_DRAIN_CONCURRENCY=16 if "good good" in tenants else 1)
    for tenant in tenants.split():
        world.send(tenant)
    assert world.drain().outage == outage


def test_a_run_looks_past_throttled_sessions(new_world):
    world = new_world(replicas=0, SERVICEBUS_SESSIONS=True)
    world.send("limited", 2)
    assert world.drain().outage
    world.send("good")
    world.drain()
    assert [reply for _, reply in world.of("good")[0].posts] == [ACCEPT]
