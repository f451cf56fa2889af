"""How much a replica receives, and how soon."""

from itertools import pairwise

from tests.drain.flow.world import CONCURRENCY, TICK, longest_wait


def test_each_tick_takes_only_its_budget_and_none_is_saved_up(new_world):
    world = new_world(ceiling=10)
    world.run(2 * TICK + 1)
    world.send("good", 50)
    for ticks in range(1, 4):
        world.run((2 + ticks) * TICK - 1)
        assert (world.posts(), world.broker.locked) == (10 * ticks, 0)


def test_a_lone_message_waits_for_no_tick(new_world):
    world = new_world(ceiling=50)
    world.traffic(0.1, 100, good=1)
    world.run(101)
    assert longest_wait(world.messages) < 0.2


def test_a_distant_bus_does_not_leave_slots_idle(new_world):
    world = new_world(bus_delay=0.015)
    world.answer_seconds = lambda reply: 0.04
    world.warm_up()
    world.send("good", 600)
    world.run(10)
    assert longest_wait(world.messages[50:]) < 1.25 * 600 * 0.04 / CONCURRENCY


def test_catch_up_is_not_held_to_one_budget_for_each_round_trip(new_world):
    world = new_world(bus_delay=0.1, SERVICEBUS_DRAIN_CONCURRENCY=200)
    world.answer_seconds = lambda reply: 0.01
    world.send("good", 1500)
    world.run(10)
    assert longest_wait(world.messages) < 1500 / 50 * 0.2 * 0.75


def test_for_a_slow_target_only_what_can_start_is_received(new_world):
    world = new_world()
    world.warm_up()
    world.answer_seconds = lambda reply: 5
    world.send("good", 200)
    world.run(32)
    assert world.broker.locked == CONCURRENCY


def test_a_twin_waits_in_no_slot_for_the_one_in_flight(new_world):
    world = new_world(SERVICEBUS_DRAIN_CONCURRENCY=2)
    world.warm_up(5)
    world.send("hanging", 5, correlation="twin")
    world.send("good", 10)
    world.run(10)
    assert longest_wait(world.of("good")) < 2 and world.posts() == 16


def test_large_bodies_are_received_a_few_at_a_time(new_world, monkeypatch):
    monkeypatch.setattr("bridge.drain.pipeline.consumer.MOST_BYTES", 500_000)
    world = new_world()
    world.send("good", 40, padding=200_000)
    world.run(10)
    assert world.broker.most_locked <= 4 and not world.broker.messages


def test_few_messages_queue_for_a_slow_ledger(new_world):
    world = new_world(SERVICEBUS_DRAIN_CONCURRENCY=700)
    world.warm_up(700)
    world.ledger.commit_seconds = 5
    world.send("good", 700)
    world.run(8)
    assert world.broker.locked == 600


def test_waiting_for_a_rate_limit_costs_no_delivery_and_is_no_outage(new_world, logs):
    world = new_world(BRIDGE_TARGET_RATE_LIMIT=1, count_releases=True)
    for tenant in ("good", "deferred", "good") * 10:
        world.send(tenant)
    world.after(15.5, world.restart)
    world.run(40)
    times = sorted(at for message in world.messages for at, _ in message.posts if at < 15.5)
    assert min(later - at for at, later in pairwise(times)) >= 1
    assert {message.deliveries for message in world.of("good")} == {0}
    assert longest_wait(world.of("good")) < 40 and "gate_shut" not in [entry["event"] for entry in logs]


def test_a_stop_finishes_what_it_can_and_hands_back_the_rest_within_25_seconds(new_world):
    world = new_world()
    world.warm_up()
    world.answer_seconds = lambda reply: 10
    for tenant in ("good", "hanging", "failing"):
        world.send(tenant)
    world.run(6)
    world.replicas[0].stop.set()
    world.run(6 + 25)
    assert world.replicas[0].task.done() and world.broker.locked == 0
    left = [(message.tenant, message.deliveries) for message in world.broker.messages.values()]
    assert left == [("hanging", 0), ("failing", 1)]
