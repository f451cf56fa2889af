"""An entity's sessions share one connection, so its failures reach all of them at once."""

import threading
import time

import pytest
from azure.servicebus.exceptions import ServiceBusError

from bridge.drain.bus.client import settle
from tests.support.bridge import message
from tests.support.target import Answer
from tests.support.waiting import until

SESSIONS = 24


class BusClock:
    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock():
    return BusClock()


@pytest.fixture
def bus(start_bus, clock):
    return start_bus(session_queues=["requests"], clock=clock)


@pytest.fixture(autouse=True)
def _sessions_on(bridge, frequent_renewals):
    bridge.settings |= {"SERVICEBUS_SESSIONS": True, "SERVICEBUS_DRAIN_CONCURRENCY": SESSIONS}
    bridge.scale(1 / 5, "usual_renewal", "session_accept")
    bridge.scale(1 / 50, "idle_accept")


@pytest.fixture
def answer(target):
    """The first POST of each session waits for it."""
    event = threading.Event()
    target.script = lambda call: Answer(after=event) if call.body["n"].endswith("-0") else None
    yield event
    event.set()


def fill(bus, sessions, each):
    bus.send(*(message(f"{s}-{n}", session_id=str(s)) for n in range(each) for s in range(sessions)))


def lock_ends(bus):
    locks = bus.local._namespace.entity("requests")._sessions
    return bus.local._call(lambda: [lock.until for lock in locks.values()])


def wait_for_renewals(bus):
    granted = max(lock_ends(bus))
    until(lambda: min(lock_ends(bus)) > granted, "renewals")


def test_short_sessions_sign_in_once_and_leave_nothing_open(bridge, bus, target, tokens):
    fill(bus, 60, 1)
    bridge.start()
    until(lambda: bus.counts().completed == 60, bus.counts)
    until(lambda: not lock_ends(bus), "the end of every session")
    until(lambda: len(bus.channels()) <= 2, "only the token's channel and one request for a session")
    assert (len(bus.connections()), len(tokens)) == (1, 1)
    assert (bus.counts().deliveries, len(target.calls)) == (60, 60)


@pytest.mark.parametrize("failure", ["drop_connections", "silence_connections"])
def test_a_lost_connection_loses_doubles_and_reorders_nothing(bridge, bus, target, clock, answer, failure):
    bridge.scale(1 / 5, "session_silence")
    fill(bus, SESSIONS, 3)
    replica = bridge.start()
    until(lambda: len(target.calls) == SESSIONS, "a POST of each session")
    getattr(bus, failure)()
    answer.set()
    bus.send(message("new", session_id="new"))
    until(lambda: "new" in target.posted(), "a session on a new connection")
    until(lambda: not replica.route.consumer.tasks, "the end of the lost sessions")
    clock.ahead = 61  # their locks expire
    until(lambda: bus.counts().completed == 3 * SESSIONS + 1, bus.counts)
    for session in range(SESSIONS):
        posted = [name for name in target.posted() if name.startswith(f"{session}-")]
        assert posted == [f"{session}-{n}" for n in range(3)]
    assert replica.route.bus.total_failures <= 1


def test_an_idle_bridge_leaves_a_silent_connection(bridge, bus):
    bridge.scale(1 / 5, "session_silence")
    bridge.start()
    until(lambda: len(bus.channels()) == 2, "a request for a session")
    bus.silence_connections()
    fill(bus, 1, 1)
    until(lambda: bus.counts().completed, bus.counts)


def test_a_session_that_loses_its_lock_takes_no_other_with_it(bridge, bus, target, answer):
    fill(bus, 3, 2)
    bridge.start()
    until(lambda: len(target.calls) == 3)
    first, queue = bus.connections(), bus.local._namespace.entity("requests")
    bus.local._call(lambda: queue.close_session(queue._sessions["1"]))
    answer.set()
    until(lambda: bus.counts().completed == 6, bus.counts)
    assert (bus.connections(), bus.counts().deliveries, len(target.calls)) == (first, 7, 6)


def test_a_session_that_keeps_failing_waits_while_others_drain(bridge, bus, monkeypatch):
    async def refuse_one(receiver, received, how):
        if received.session_id == "0":
            raise ServiceBusError("refused")
        await settle(receiver, received, how)

    monkeypatch.setattr("bridge.drain.bus.session.settle", refuse_one)
    bridge.scale(50, "first_back_off")
    fill(bus, 20, 1)
    bridge.start(SERVICEBUS_DRAIN_CONCURRENCY=1)
    until(lambda: bus.counts().completed == 19, bus.counts)
    assert bus.counts().deliveries == 20


def test_locks_outlast_a_new_token_and_a_detached_management_link(
    bridge, bus, target, answer, tokens, make_token_due
):
    fill(bus, 3, 1)
    bridge.start()
    until(lambda: len(target.calls) == 3)
    wait_for_renewals(bus)
    management = bus.detach_management_link_at_call(3)
    until(lambda: management.ended)
    make_token_due()
    until(lambda: len(tokens) == 2, "the new token")
    wait_for_renewals(bus)
    answer.set()
    until(lambda: bus.counts().completed == 3, bus.counts)
    assert (len(tokens), bus.counts().deliveries) == (2, 3)


def test_a_connection_that_has_lost_its_token_is_replaced(bridge, start_bus):
    bus = bridge.use(start_bus(session_queues=["requests"], keys={}))
    replica = bridge.start()
    until(lambda: len(bus.channels()) == 2, "a request for a session")
    bus.connections()[0]._context.permissions._rights = ()
    until(lambda: replica.route.bus.error, "a refusal")
    fill(bus, 1, 1)
    until(lambda: bus.counts().completed, bus.counts)


def test_a_refused_key_is_reported(bridge, start_bus):
    bus = start_bus(session_queues=["requests"], keys={})
    tick = bridge.tick(SERVICEBUS_CONNECTION_STRING=bus.connection_string_for("unknown"))
    assert "refused the credential" in str(tick.error)


def test_an_idle_connection_that_goes_silent_is_replaced_before_its_request_ends(bridge, bus):
    bridge.scale(10_000, "idle_accept")
    bridge.scale(1 / 5, "session_silence")
    replica = bridge.start()
    until(lambda: replica.route.consumer.empty and bus.connections())
    bus.silence_connections()
    fill(bus, 3, 1)  # the silent request may take one
    until(lambda: bus.counts().completed >= 2, bus.counts)
