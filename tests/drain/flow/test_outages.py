"""An outage dead-letters nothing, costs a message two deliveries at most, and ends unaided."""

import random

import pytest

from bridge.drain.domain.verdict import Reply
from tests.drain.flow.world import ACCEPT, FAIL, HANG, REJECT, TIMEOUT, by_tenant, longest_wait

RESUME = 10


def down(start, end, reply=FAIL):
    """Invalid requests are rejected even then, which looks like a target that works."""
    return lambda message, now: (
        reply if start <= now < end and message.tenant != "invalid" else by_tenant(message, now)
    )


def most_deliveries(messages):
    return max(message.deliveries for message in messages)


@pytest.mark.parametrize("reply", [Reply(503), Reply(401), Reply(404), Reply(None, error="cut")], ids=str)
def test_an_outage_abandons_once_and_then_only_probes(new_world, reply):
    world = new_world(down(5, 120, reply), max_deliveries=3)
    world.warm_up()
    world.send("good", 150)
    world.run(15)
    posts = world.posts()
    assert world.route.intake.gate.shut_reason and world.broker.locked == 0 < world.broker.abandoned < 100
    world.run(115)
    assert 100 / 6 <= world.posts() - posts <= 100 / 4 and most_deliveries(world.messages) == 1
    world.run(120 + RESUME)
    assert not (world.broker.messages or world.dead())


def test_a_lone_failure_is_retried_within_seconds_and_shuts_the_gate_if_it_lasts(new_world):
    world = new_world(down(0, 40))
    world.send("good")
    world.run(6)
    assert world.route.intake.gate.shut_reason == "HTTP 500" and world.posts() >= 2
    world.run(40 + RESUME)
    assert not (world.broker.messages or world.dead() or world.route.intake.gate.is_shut)


def test_a_slow_target_that_fails_one_request_is_no_outage(new_world, logs):
    world = new_world()
    world.answer_seconds = lambda reply: 8 if reply is ACCEPT else 0.1
    world.send("failing")
    world.send("good", 100)
    world.run(45)
    assert "gate_shut" not in [entry["event"] for entry in logs]


def test_an_outage_spares_a_message_on_its_last_delivery(new_world):
    world = new_world(down(10, 60), max_deliveries=5)
    world.send("failing")
    world.traffic(3, 9, good=1)
    world.run(30)
    [message] = world.of("failing")
    world.answer = lambda message, now: FAIL if now < 60 else ACCEPT
    world.send("good", 3)
    world.run(60 + RESUME)
    assert message.deliveries == 4 and not (world.broker.messages or world.dead())


@pytest.mark.parametrize("messages", [2, 40])
def test_a_target_that_still_rejects_while_it_is_down_costs_good_messages_nothing_more(new_world, messages):
    world = new_world(down(0, 100), max_deliveries=3, count_releases=True)
    world.send("good", messages)
    for n in range(1, 6):
        world.after(15 * n, lambda: world.send("invalid"))
    world.run(100 + 2 * RESUME)
    assert world.dead() == world.of("invalid") and not world.broker.messages
    assert max(len(message.posts) for message in world.of("invalid")) <= 2


def test_probes_get_past_any_number_of_bad_messages_that_were_tried_as_often(new_world):
    world = new_world(down(5, 10**6))
    for _ in range(5):  # these runs teach the gate to let every message be tried
        world.send("failing", 60)
        world.send("good")
    world.run(5)
    world.send("good", 3)
    world.run(30)
    world.answer = by_tenant
    world.run(30 + 2 * RESUME)
    assert all(message.accepted_at for message in world.of("good"))


@pytest.mark.parametrize(("replicas", "count_releases"), [(1, True), (3, False)])
def test_restarts_cost_nothing_more(new_world, replicas, count_releases):
    world = new_world(down(5, 200), replicas=replicas, max_deliveries=3, count_releases=count_releases)
    world.warm_up()
    world.send("good", 30)
    for n in range(12):
        world.after(10 + 12 * n, lambda n=n: world.restart(n % replicas))
    world.run(200 + RESUME)
    assert not (world.broker.messages or world.dead())


def test_a_replica_that_starts_while_posts_hang_only_probes(new_world):
    world = new_world(down(0, 500, HANG))
    world.send("good", 100)
    world.run(20)
    world.replicas.append(world.start())
    world.run(40)
    assert world.replicas[1].route.budget.spent == 0


def test_the_ledger_forgets_the_outage_of_a_replica_that_has_gone(new_world):
    world = new_world(down(0, 20), replicas=2)
    world.send("good")
    world.run(19)
    [holder] = [each for each in world.replicas if each.route.holds]
    holder.stop.set()
    world.run(20 + RESUME)
    world.replicas = [world.start()]
    world.run(31)
    assert world.route.intake.open and not world.broker.messages


@pytest.mark.parametrize(("accepted", "refused", "most"), [(10, 0, 30), (200, 4, 40)])
def test_a_limiter_that_refuses_everyone_gets_only_probes(new_world, accepted, refused, most):
    """An earlier run of failures raises the gate's tolerance, but not for good."""
    world = new_world(down(5, 65, Reply(429, retry_after=20)))
    world.send("deferred", refused)
    world.warm_up(accepted)
    before = world.posts()
    world.send("good", 200)
    world.run(17)
    assert world.posts() - before <= most
    world.run(65)
    assert world.posts() - before <= most + 10
    world.run(95)
    assert all(message.accepted_at for message in world.of("good"))


def test_a_limiter_that_lets_a_few_through_dead_letters_nothing(new_world):
    seconds_used = set()

    def one_in_two_seconds(message, now):
        used = now // 2 in seconds_used
        seconds_used.add(now // 2)
        return Reply(429, retry_after=2) if used else ACCEPT

    world = new_world(one_in_two_seconds, count_releases=True)
    world.send("good", 50)
    world.run(300)
    assert not (world.broker.messages or world.dead()) and most_deliveries(world.messages) <= 2


def test_resume_ends_the_waits_for_retry_after(new_world):
    world = new_world()
    for _ in range(10):
        world.send("deferred")
        world.send("good")
    world.run(5)
    for message in world.of("deferred"):
        message.posts.clear()  # or the world would hold them to their Retry-After
    world.answer = lambda message, now: ACCEPT
    world.set_paused(False)
    world.run(8)
    assert not world.broker.messages


@pytest.mark.parametrize("replicas", [1, 3])
def test_without_the_ledger_nothing_is_posted_and_no_answer_is_forgotten(new_world, replicas):
    world = new_world(replicas=replicas, max_deliveries=3, count_releases=True)
    world.traffic(20, 10, good=1)
    world.run(5)
    world.ledger.down, posts = True, world.posts()
    world.run(60)
    assert world.posts() == posts
    world.ledger.down = False
    world.run(60 + RESUME)
    assert not (world.broker.messages or world.dead()) and world.posts() == len(world.messages)


def test_a_pause_stops_posts_and_probes_at_no_cost(new_world):
    world = new_world(down(0, 30))
    world.send("good", 5)
    world.run(10)
    world.set_paused(True)
    world.run(11)
    world.send("good", 5)
    posts = world.posts()
    world.run(60)
    assert (world.posts(), world.broker.locked) == (posts, 5)
    world.set_paused(False)
    world.run(60 + RESUME)
    assert not world.broker.messages


def test_the_gate_reopens_with_nothing_left_to_probe(new_world):
    world = new_world(down(0, 100))
    world.send("good")
    world.run(10)
    world.broker.messages.clear()  # it expires
    world.messages[0].dead_reason = "TTLExpiredException"
    world.run(10 + RESUME)
    assert world.route.intake.open


@pytest.mark.parametrize("seed", range(12))
def test_outages_among_bad_tenants_dead_letter_nothing_and_heal_unaided(new_world, seed):
    chance = random.Random(seed)
    start, length = chance.uniform(20, 60), chance.choice([5, 60, 300])
    outage = chance.choice([FAIL, FAIL, HANG, Reply(429), Reply(429, retry_after=30)])
    still_rejects, end = chance.random() < 0.5, start + length

    def answer(message, now):
        if still_rejects and message.tenant == "invalid":
            return REJECT
        return outage if start <= now < end else by_tenant(message, now)

    world = new_world(answer, seed=seed, replicas=chance.randint(1, 3), count_releases=seed % 2)
    others = dict.fromkeys(chance.sample(["invalid", "failing", "limited", "deferred"], 2), 0.05)
    world.traffic(min(1.5, 120 / end), end + 60, good=1, **others)
    restarts = chance.randint(0, 3)
    for _ in range(restarts):
        world.after(chance.uniform(start, end), lambda: world.restart(chance.randrange(len(world.replicas))))
    world.run(end + 160)

    good = world.of("good")
    assert [message.tenant for message in world.dead() if message.tenant != "invalid"] == []
    assert longest_wait(good) < length + 160
    assert most_deliveries(good) <= 2 + restarts * world.broker.count_releases
    allowed = RESUME + (TIMEOUT if outage is HANG else outage.retry_after or 0)
    assert min(message.accepted_at for message in good if message.accepted_at > end) < end + allowed


def test_a_probe_that_hangs_does_not_hide_the_end_of_the_outage(new_world):
    world = new_world(lambda message, now: FAIL if now < 20 else HANG if now < 26 else ACCEPT)
    world.send("good", 100)
    world.run(26 + RESUME)
    assert sum(message.accepted_at is not None for message in world.messages) >= 98


def test_a_message_that_had_often_failed_does_not_wait_out_its_back_off_after_an_outage(new_world):
    world = new_world(down(0, 20))
    world.send("good", 2, deliveries=6)
    world.run(20 + RESUME)
    assert not world.broker.messages


def test_a_stop_before_the_gate_shuts_spares_a_message_on_its_last_delivery(new_world):
    world = new_world(max_deliveries=3)
    world.send("failing")
    world.traffic(10, 2, good=1)
    world.run(4.5)
    [message] = world.of("failing")
    assert len(message.posts) == 3 and not world.route.intake.gate.is_shut
    world.restart()
    world.answer = lambda message, now: ACCEPT
    world.run(5 + RESUME)
    assert message.accepted_at and not world.dead()
