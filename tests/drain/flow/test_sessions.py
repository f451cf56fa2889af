"""The same promises with sessions, whose messages also keep their order."""

from functools import partial

import pytest

from bridge.drain.domain.verdict import Reply
from tests.drain.flow.fake_bus import FakeBus, FakeSession
from tests.drain.flow.world import ACCEPT, CONCURRENCY, FAIL, by_tenant, longest_wait


@pytest.fixture
def new_world(new_world):
    return partial(new_world, SERVICEBUS_SESSIONS=True, max_deliveries=3)


def assert_in_order(world):
    for session in {message.session for message in world.messages}:
        posts = [(at, m.number) for m in world.messages if m.session == session for at, _ in m.posts]
        numbers = [number for _, number in sorted(posts)]
        assert numbers == sorted(numbers)


def test_a_busy_session_makes_way(new_world):
    world = new_world(SERVICEBUS_DRAIN_CONCURRENCY=1)
    world.answer_seconds = lambda reply: 0.5
    world.send("good", 40, session="busy")
    world.send("good", session="other")
    world.run(10)
    assert longest_wait(world.messages[-1:]) < 7


def test_a_failure_holds_up_only_its_own_session(new_world):
    world = new_world(SERVICEBUS_DRAIN_CONCURRENCY=2)
    world.send("failing", session="a")
    world.send("good", 2, session="a")
    world.traffic(2, 20, good=1)
    world.run(25)
    assert world.dead() == world.of("failing") and not world.broker.messages
    assert longest_wait(world.messages[3:]) < 1
    assert_in_order(world)


@pytest.mark.parametrize("reply", [FAIL, Reply(429)], ids=["failing", "throttling"])
def test_an_outage_costs_one_delivery_and_probes_keep_the_order(new_world, reply):
    world = new_world(lambda message, now: reply if now < 100 else ACCEPT)
    for session in "abc" * 4:
        world.send("good", session=session)
    world.after(30, world.restart)
    world.run(99)
    assert max(message.deliveries for message in world.messages) == 1 and world.posts() < 40
    world.run(110)
    assert not (world.broker.messages or world.dead())
    assert_in_order(world)


def test_failing_sessions_ahead_do_not_stop_good_ones_and_are_dead_lettered(new_world):
    world = new_world()
    world.send("failing", 100)
    world.send("good", 5)
    world.traffic(2, 40, good=1)
    world.run(45)
    assert longest_wait(world.of("good")) < 5 and world.dead() == world.of("failing")


def test_a_limiter_that_refuses_everyone_gets_one_new_session_a_second(new_world):
    world = new_world(
        lambda message, now: Reply(429, retry_after=20) if now < 20 else by_tenant(message, now)
    )
    world.send("good", 200)
    world.run(20)
    assert world.posts() <= 20 + CONCURRENCY + 20
    world.run(55)
    assert not (world.broker.messages or world.dead())


def test_large_bodies_are_received_a_few_at_a_time(new_world, monkeypatch):
    monkeypatch.setattr("bridge.drain.pipeline.session_consumer.MOST_BYTES", 500_000)
    world = new_world()
    world.send("good", 20, padding=200_000)
    world.run(10)
    assert world.broker.most_locked <= 4 and not world.broker.messages


def test_on_a_distant_bus_sessions_are_accepted_side_by_side_and_ahead_of_the_slots(new_world):
    world = new_world(bus_delay=0.025)
    world.answer_seconds = lambda reply: 0.02
    world.send("good", 600)
    world.run(20)
    assert longest_wait(world.messages) < 8


def test_a_session_that_always_breaks_is_not_accepted_without_a_pause(new_world, monkeypatch):
    async def receive(session, lingers):
        tries.append(session.id)
        raise ConnectionError

    tries = []
    monkeypatch.setattr(FakeSession, "receive", receive)
    monkeypatch.setattr(FakeBus, "explain", lambda bus, error: error)
    world = new_world()
    world.send("good")
    world.run(10)
    assert 5 <= len(tries) <= 20
