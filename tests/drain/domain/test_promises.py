"""The gate's three promises, over hours of simulated traffic."""

import random
from itertools import pairwise

import pytest
from structlog.testing import capture_logs

from bridge.drain.domain.verdict import Reply
from tests.drain.domain.simulation import ACCEPT, CONCURRENCY, FAIL, HANG, REJECT, TICK, World

HOUR = 3600
REPLIES = {
    "good": ACCEPT,
    "invalid": REJECT,
    "failing": FAIL,
    "hanging": HANG,
    "limited": Reply(429),
    "deferred": Reply(503, retry_after=60),
}


@pytest.fixture(autouse=True)
def _quiet():
    with capture_logs():
        yield


def by_tenant(message, now):
    return REPLIES[message.tenant]


def longest_wait(messages):
    return max((message.accepted_at or float("inf")) - message.sent_at for message in messages)


def dead(messages):
    return [message for message in messages if message.dead_at]


def assert_retry_after_was_kept(world):
    for message in world.messages:
        for (at, reply), (next_at, _) in pairwise(message.posts):
            assert next_at - at >= (reply.retry_after or 0)


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.7])
@pytest.mark.parametrize("tenant", ["failing", "limited", "deferred"])
def test_good_messages_keep_their_pace_whatever_share_fails(tenant, share, replicas):
    world = World(1, by_tenant, replicas=replicas)
    world.traffic(2, 200, good=1 - share, **{tenant: share})
    world.run(210)
    assert longest_wait(world.of("good")) < 1
    assert dead(world.messages) == []
    assert_retry_after_was_kept(world)


@pytest.mark.parametrize("share", [0.9, 0.98])
def test_the_gate_learns_that_nearly_all_messages_fail(share):
    world = World(2, by_tenant)
    world.traffic(3, 600, good=1 - share, failing=share)
    world.run(610)
    assert longest_wait(world.of("good")) < 150  # until a probe finds the first good message
    assert longest_wait([message for message in world.of("good") if message.sent_at > 200]) < 1


def test_one_bad_message_does_not_slow_thin_traffic_and_is_dead_lettered_in_the_end():
    world = World(3, by_tenant)
    world.send("failing")
    world.traffic(1 / 60, 2 * HOUR, good=1)
    world.run(2 * HOUR + 5)
    assert longest_wait(world.of("good")) < 1
    assert dead(world.messages) == world.of("failing")


def test_requests_that_hang_cost_only_the_slots_of_their_first_try():
    world = World(4, by_tenant)
    world.traffic(0.6, HOUR, good=0.9, hanging=0.1)  # first tries need five slots on average
    world.run(HOUR + 100)
    waits = sorted(message.accepted_at - message.sent_at for message in world.of("good"))
    assert waits[len(waits) * 9 // 10] < 1
    # The one more is a new message that was received while a probe was trying it.
    assert world.replicas[0].most_retries <= CONCURRENCY / 4 + 1


def test_retries_that_hang_leave_a_slot_for_other_retries():
    def answer(message, now):
        return (ACCEPT if message.posts else FAIL) if message.tenant == "flaky" else REPLIES[message.tenant]

    world = World(4, answer)
    world.traffic(4, 400, good=1)
    for n in range(8):
        world.after(10 + n, lambda: world.send("hanging"))
    for n in range(5):
        world.after(150 + 40 * n, lambda: world.send("flaky"))
    world.run(400)
    assert longest_wait(world.of("flaky")) < 4


def test_retries_take_a_quarter_of_the_ceiling_while_new_messages_wait():
    world = World(5, by_tenant, ceiling=50)
    for _ in range(200):
        world.send("good", 7)
        world.send("failing", 3)
    world.run(20 * TICK - 1)
    retries = sum(len(message.posts[1:]) for message in world.messages)
    assert 20 * 2 <= retries <= 20 * 50 / 4
    assert sum(bool(message.posts) for message in world.messages) >= 20 * 50 * 3 / 4


def test_retries_leave_the_ceiling_to_new_messages_that_have_yet_to_come():
    world = World(6, by_tenant, ceiling=50)
    world.traffic(1, 1800, good=0.7, failing=0.3)
    world.run(1800 + TICK)
    waits = sorted(message.accepted_at - message.sent_at for message in world.of("good"))
    assert waits[len(waits) * 8 // 10] < 1 and waits[-1] < TICK


def test_ten_deliveries_span_an_hour_so_a_tenant_may_be_down_for_ten_minutes():
    def answer(message, now):
        return (FAIL if now < 600 else ACCEPT) if message.tenant == "down" else by_tenant(message, now)

    world = World(7, answer)
    world.send("failing")
    world.traffic(5, 60, good=1)
    world.traffic(1, 1.5 * HOUR, good=1)
    world.traffic(0.2, 600, down=1)
    world.run(1.5 * HOUR + 5)
    [bad] = dead(world.messages)
    times = [at for at, _ in bad.posts]
    assert [int(later - at) for at, later in pairwise(times[:4])] == [1, 2, 4]
    assert times[-1] - times[0] >= HOUR
    assert longest_wait(world.of("down")) < 720


def test_at_the_cap_failed_messages_are_retried_sooner_to_make_room():
    world = World(8, by_tenant, cap=120)
    world.traffic(5, 300, good=0.7, failing=0.3)
    world.run(305)
    assert longest_wait(world.of("good")) < 1
    assert world.replicas[0].most_locked <= 120 < len(dead(world.of("failing")))
    assert not world.replicas[0].holds.throttled_at_cap


def test_at_the_cap_throttled_messages_wait_and_are_reported():
    world = World(9, lambda message, now: by_tenant(message, now) if now < 400 else ACCEPT, cap=120)
    world.traffic(2, 300, good=0.5, deferred=0.5)
    world.run(390)
    assert world.replicas[0].holds.throttled_at_cap and world.replicas[0].most_locked == 120
    world.run(500)
    assert not (world.on_bus or dead(world.messages) or world.replicas[0].holds.throttled_at_cap)
    assert_retry_after_was_kept(world)


def test_a_limiter_that_refuses_everyone_gets_only_probes():
    world = World(10, lambda message, now: Reply(429, retry_after=20) if 10 < now < 70 else ACCEPT)
    world.send("good", 50)
    world.run(11)
    world.send("good", 1000)
    world.run(70)
    assert sum(len(message.posts) for message in world.messages) - 50 <= 20 + 60 / 4
    world.run(100)
    assert not (world.on_bus or dead(world.messages))


@pytest.mark.parametrize("count_releases", [False, True])
def test_a_limiter_that_lets_a_few_through_dead_letters_nothing(count_releases):
    seconds_used = set()

    def one_in_two_seconds(message, now):
        used = now // 2 in seconds_used
        seconds_used.add(now // 2)
        return Reply(429, retry_after=2) if used else ACCEPT

    world = World(11, one_in_two_seconds, count_releases=count_releases)
    world.send("good", 100)
    world.run(600)
    assert not (world.on_bus or dead(world.messages))
    assert max(message.deliveries for message in world.messages) <= 2


@pytest.mark.parametrize("seed", range(12))
def test_outages_among_bad_tenants_dead_letter_nothing_and_heal_unaided(seed):
    chance = random.Random(seed)
    start, length = chance.uniform(20, 100), chance.choice([5, 60, 600, HOUR])
    outage = chance.choice([FAIL, FAIL, HANG, Reply(429), Reply(429, retry_after=30)])
    still_rejects, end = chance.random() < 0.5, start + length

    def answer(message, now):
        down = start <= now < end and not (still_rejects and message.tenant == "invalid")
        return outage if down else by_tenant(message, now)

    world = World(seed, answer, replicas=chance.randint(1, 3), count_releases=seed % 2)
    others = dict.fromkeys(chance.sample(["invalid", "failing", "limited", "deferred"], 2), 0.05)
    world.traffic(min(2, 300 / end), end + 300, good=1, **others)
    restarts = chance.randint(0, 3)
    for _ in range(restarts):
        world.after(chance.uniform(start, end), lambda: world.restart(chance.randrange(len(world.replicas))))
    world.run(end + 400)

    good = world.of("good")
    assert [message.tenant for message in dead(world.messages) if message.tenant != "invalid"] == []
    assert all(message.accepted_at for message in good)
    assert max(message.deliveries for message in good) <= 2 + restarts * world.count_releases
    allowed = 10 + (90 if outage is HANG else outage.retry_after or 0)
    assert min(message.accepted_at for message in good if message.accepted_at > end) < end + allowed
    assert_retry_after_was_kept(world)
