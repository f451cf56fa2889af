"""While the target accepts some requests, those flow at their usual pace, whatever becomes of the others."""

from dataclasses import replace
from itertools import pairwise

import pytest

from bridge.drain.domain.timings import DEFAULT_TIMINGS
from bridge.drain.domain.verdict import Reply
from tests.drain.flow.world import ACCEPT, CONCURRENCY, FAIL, HANG, HOUR, TICK, by_tenant, longest_wait, waits

SELDOM_SYNCED = replace(DEFAULT_TIMINGS, sync_interval=3)  # an idle hour is mostly syncs


@pytest.mark.parametrize(("share", "replicas"), [(0.02, 1), (0.3, 3), (0.7, 1)])
@pytest.mark.parametrize("tenant", ["failing", "limited", "deferred"])
def test_good_messages_keep_their_pace_whatever_share_fails(new_world, tenant, share, replicas):
    world = new_world(replicas=replicas)
    world.traffic(1.5, 80, good=1 - share, **{tenant: share})
    world.run(85)
    assert longest_wait(world.of("good")) < 1
    assert world.dead() == []


@pytest.mark.parametrize("tenant", ["failing", "deferred"])
def test_a_backlog_in_which_most_fail_drains_on_all_slots(new_world, tenant):
    world = new_world()
    world.answer_seconds = lambda reply: 0.1
    for name in world.random.choices(["good", tenant], [0.2, 0.8], k=500):
        world.send(name)
    world.run(10)
    assert longest_wait(world.of("good")) < 2 * 500 * 0.1 / CONCURRENCY


def test_the_gate_learns_that_nearly_all_messages_fail(new_world):
    world = new_world(
        lambda message, now: ACCEPT if message.tenant == "good" else Reply(429, retry_after=900)
    )
    world.traffic(3, 150, good=0.04, other=0.96)
    world.run(155)
    assert longest_wait(world.of("good")) < 100  # until a probe finds the first good message
    assert longest_wait([message for message in world.of("good") if message.sent_at > 60]) < 1


@pytest.mark.parametrize(("tenant", "burst"), [("failing", 50), ("limited", 15)])
def test_a_short_run_of_failures_delays_nobody(new_world, tenant, burst):
    world = new_world()
    world.send(tenant, burst)
    world.run(20)
    world.send("good")
    world.run(21)
    assert longest_wait(world.of("good")) < 0.5


@pytest.mark.parametrize(("before", "after"), [(400, 0), (20, 100), (120, 100)])
def test_good_messages_are_found_amid_long_runs_of_bad_ones(new_world, before, after):
    world = new_world(
        lambda message, now: ACCEPT if message.tenant == "good" else Reply(503, retry_after=900)
    )
    for tenant, count in (("bad", before), ("good", 20), ("bad", after)):
        world.send(tenant, count)
    world.run(20)
    assert longest_wait(world.of("good")) < 20


def test_bad_messages_left_alone_stay_queued_and_hide_no_good_one(new_world):
    world = new_world()
    world.send("failing", 1200)
    world.run(20)
    world.send("good")
    world.run(36)
    assert longest_wait(world.of("good")) < 16 and world.dead() == []


def test_one_bad_message_does_not_slow_thin_traffic_and_is_dead_lettered_in_the_end(new_world):
    world = new_world(max_deliveries=5, timings=SELDOM_SYNCED)
    world.send("failing")
    world.traffic(1 / 30, 600, good=1)
    world.run(605)
    assert longest_wait(world.of("good")) < 1
    assert [message.dead_reason for message in world.of("failing")] == ["MaxDeliveryCountExceeded"]


def test_a_404_among_successes_is_dead_lettered(new_world):
    world = new_world(lambda message, now: Reply(404) if message.tenant == "lost" else ACCEPT)
    world.send("lost")
    world.traffic(2, 20, good=1)
    world.run(25)
    assert [message.dead_reason for message in world.dead()] == ["Rejected404"]


def test_ten_deliveries_span_an_hour_so_a_tenant_may_be_down_for_ten_minutes(new_world):
    def answer(message, now):
        if message.tenant != "good":  # an acceptance follows each failure, and shows that it was no outage
            world.after(0.1, lambda: world.send("good"))
        return (FAIL if now < 600 else ACCEPT) if message.tenant == "down" else by_tenant(message, now)

    world = new_world(answer, timings=SELDOM_SYNCED)
    world.send("failing")
    world.send("down")
    world.run(1.1 * HOUR)
    [bad] = world.of("failing")
    times = [at for at, _ in bad.posts]
    assert [int(later - at) for at, later in pairwise(times)] == [1, 2, 4, 8, 32, 128, 512, 1500, 1500]
    assert longest_wait(world.of("down")) < 720 and world.of("down")[0].dead_reason is None


@pytest.mark.parametrize("peeks_miss", [False, True])
def test_throttling_costs_one_delivery_and_its_waits_double_up_to_a_minute(new_world, peeks_miss):
    world = new_world(max_deliveries=3, count_releases=not peeks_miss)
    world.broker.peeks_miss = peeks_miss
    world.send("limited")
    world.traffic(1.5, 200, good=1)
    world.run(200)
    [limited] = world.of("limited")
    gaps = [later - at for (at, _), (later, _) in pairwise(limited.posts)]
    assert (limited.deliveries, limited.dead_reason) == (1, None)
    assert 7 <= len(gaps) <= 16 and 29 < max(gaps) < 62


@pytest.mark.parametrize("replicas", [1, 3])
def test_requests_that_hang_cost_only_the_slots_of_their_first_try(new_world, replicas):
    world = new_world(seed=4, replicas=replicas, timings=SELDOM_SYNCED)
    world.traffic(0.6, 500, good=0.9, hanging=0.1)  # first tries need five slots on average
    world.run(600)
    good = waits(world.of("good"))
    assert good[len(good) * 9 // 10] < 1
    # Each replica counts the retries that it is given, but the broker chooses who gets one.
    assert sum(each.route.target.retries for each in world.replicas) <= replicas * CONCURRENCY / 4
    assert replicas > 1 or world.route.target.most_retries <= CONCURRENCY / 4 + 1


def test_retries_wait_while_first_tries_that_hang_fill_every_slot(new_world):
    def answer(message, now):
        if message.tenant == "worsening":
            return HANG if now > 30 else Reply(503, retry_after=30)
        return by_tenant(message, now)

    world = new_world(answer)
    for _ in range(30):
        world.send("worsening")
        world.send("good")
    world.run(20)
    world.send("hanging", 40)
    world.run(60)
    assert world.broker.abandoned <= CONCURRENCY / 4


def test_a_first_request_that_hangs_holds_nobody_up(new_world):
    world = new_world()
    world.send("hanging")
    world.send("good", 20)
    world.run(5)
    assert longest_wait(world.of("good")) < 3


def test_retries_that_hang_leave_a_slot_for_other_retries(new_world):
    def answer(message, now):
        return (ACCEPT if message.posts else FAIL) if message.tenant == "flaky" else by_tenant(message, now)

    world = new_world(answer, seed=4)
    world.traffic(2, 200, good=1)
    for n in range(8):
        world.after(10 + n, lambda: world.send("hanging"))
    for n in range(4):
        world.after(120 + 20 * n, lambda: world.send("flaky"))
    world.run(200)
    assert longest_wait(world.of("flaky")) < 4


def test_many_due_retries_take_a_quarter_of_the_slots(new_world):
    world = new_world(
        lambda message, now: ACCEPT if message.posts or message.number % 2 else Reply(503, retry_after=20)
    )
    world.send("any", 200)
    world.run(15)
    world.answer_seconds = lambda reply: 0.5
    world.run(40)
    assert world.route.target.most_retries == CONCURRENCY / 4 and not world.broker.messages


def test_retries_go_on_when_the_broker_gives_them_to_another_replica(new_world):
    world = new_world(
        lambda message, now: ACCEPT if message.posts or message.number % 2 else Reply(503, retry_after=20)
    )
    world.send("any", 100)
    world.run(15)
    world.replicas += [world.start(), world.start()]
    world.run(30)
    assert not world.broker.messages


@pytest.mark.parametrize("ceiling", [2, 48])
def test_retries_take_a_quarter_of_the_ceiling_while_new_messages_wait(new_world, logs, ceiling):
    world = new_world(ceiling=ceiling)
    for _ in range(5 * ceiling):
        world.send("failing")
        world.send("good", 3)
    world.run(10 * TICK - 1)
    probes = sum(bool(entry.get("probe")) for entry in logs)
    retries = sum(len(message.posts[1:]) for message in world.messages)
    assert 10 * ceiling / 8 <= retries <= 10 * ceiling / 4 + probes
    assert sum(bool(message.posts) for message in world.messages) >= 10 * ceiling * 3 / 4


def test_retries_leave_the_ceiling_to_new_messages_that_have_yet_to_come(new_world):
    world = new_world(seed=6, ceiling=50)
    world.traffic(1, 300, good=0.7, failing=0.3)
    world.run(300 + TICK)
    good = waits(world.of("good"))
    assert good[len(good) * 8 // 10] < 1 and good[-1] < TICK


def test_retries_get_the_budget_that_new_messages_leave(new_world):
    world = new_world(
        lambda message, now: ACCEPT if message.posts or message.number % 2 else Reply(503, retry_after=200),
        ceiling=50,
    )
    world.send("any", 199)
    world.run(200 + 5 * TICK)
    assert not world.broker.messages


def test_at_the_cap_failed_messages_are_retried_sooner_to_make_room(new_world, monkeypatch):
    monkeypatch.setattr("bridge.drain.runtime.route.MOST_MESSAGES", 60)
    world = new_world(seed=8, max_deliveries=7)
    world.traffic(2, 150, good=0.7, failing=0.3)
    world.send("failing", 30)
    world.run(155)
    assert longest_wait(world.of("good")) < 1
    assert world.broker.most_locked <= 60 < len(world.of("failing"))
    assert not world.route.holds.throttled_at_cap


def test_at_the_cap_throttled_messages_wait_and_are_reported(new_world, monkeypatch):
    monkeypatch.setattr("bridge.drain.runtime.route.MOST_MESSAGES", 40)
    world = new_world(lambda message, now: by_tenant(message, now) if now < 100 else ACCEPT)
    world.traffic(2, 80, good=0.5, deferred=0.5)
    world.run(95)
    assert world.route.holds.throttled_at_cap and world.broker.most_locked == 40
    world.run(180)
    assert not (world.broker.messages or world.dead() or world.route.holds.throttled_at_cap)


def test_a_message_whose_lock_is_lost_is_held_only_once(new_world):
    world = new_world()
    world.send("deferred", 3)
    for until in (5, 10):
        world.run(until)
        world.broker.expire_locks()
    world.run(15)
    assert (len(world.route.holds), len(world.route.consumer.tasks), world.posts()) == (3, 3, 3)


def test_held_messages_keep_no_body(new_world, monkeypatch):
    monkeypatch.setattr("bridge.drain.pipeline.consumer.MOST_BYTES", 300_000)
    world = new_world()
    for _ in range(10):
        world.send("deferred", padding=200_000)
        world.send("good")
    world.run(5)
    assert longest_wait(world.of("good")) < 3
    assert [message.lock.body for message in world.of("deferred")] == [None] * 10


def test_a_restart_keeps_the_back_off(new_world):
    world = new_world()
    world.send("failing")
    world.traffic(2, 45, good=1)
    world.after(20, world.restart)
    world.run(45)
    assert len(world.of("failing")[0].posts) == 5  # the sixth is due after 47 s


def test_retries_go_on_amid_steady_traffic_when_the_broker_dead_letters_some(new_world):
    world = new_world(
        lambda message, now: ACCEPT if message.tenant == "good" or message.deliveries == 1 else FAIL,
        max_deliveries=3,
    )
    world.warm_up()
    for n in range(400):
        world.after(n / 20, lambda: world.send("good"))
    for n in range(CONCURRENCY):
        world.after(n / 10, lambda: world.send("failing", deliveries=2))
    world.after(10, lambda: world.send("flaky"))
    world.run(20)
    assert world.dead() == world.of("failing") and longest_wait(world.of("flaky")) < 3


def test_a_probe_does_not_peek_at_all_that_wait_for_their_retry_after(new_world):
    world = new_world(lambda message, now: Reply(503, retry_after=900) if message.number % 10 else ACCEPT)
    world.send("any", 1105)
    world.run(30)
    peeked = world.broker.peeked
    world.run(50)
    assert world.route.intake.gate.is_shut and 0 < world.broker.peeked - peeked < 2000
