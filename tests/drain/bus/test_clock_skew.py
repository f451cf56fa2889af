"""The broker's clock decides about locks, however far ours is from it."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from bridge.drain.domain.lock_renewal import LockClock
from bridge.drain.domain.timings import Timings
from tests.support.bridge import GATE_TIMINGS, message
from tests.support.target import Answer
from tests.support.waiting import until

LOCK_SECONDS = 5


class Clock:
    def __init__(self, offset):
        self.offset = offset

    def __call__(self):
        return time.time() + self.offset


@pytest.mark.parametrize("with_sessions", [False, True])
@pytest.mark.parametrize("skew", [-600, 600])
def test_a_lock_is_renewed_and_its_message_settled(bridge, start_bus, target, skew, with_sessions):
    bridge.scale(1 / 20, "usual_renewal", "longest_renewal")
    clock, answer = Clock(skew), threading.Event()
    bus = bridge.use(
        start_bus(clock=clock, lock_seconds=LOCK_SECONDS, session_queues=["requests"] * with_sessions)
    )
    target.always(422, after=answer)
    bus.send(message(1, session_id="s"))
    bridge.start(SERVICEBUS_SESSIONS=with_sessions)
    until(lambda: target.calls)
    for _ in range(2):  # together longer than the lock
        clock.offset += LOCK_SECONDS / 2
        renewed_after = clock() + LOCK_SECONDS
        until(lambda later=renewed_after: locked_until(bus, with_sessions) >= later, "a renewal")
    answer.set()
    [dead] = until(bus.dead)
    assert (dead.dead_letter_reason, len(target.calls), bus.counts().deliveries) == ("Rejected422", 1, 1)


def locked_until(bus, with_sessions):
    queue = bus.local._namespace.entity("requests")
    locks = queue._sessions if with_sessions else queue._locks
    return bus.local._call(lambda: max(lock.until for lock in locks.values()))


def test_an_outage_ends_though_a_sessions_messages_look_expired(bridge, start_bus, target):
    bridge.scale(1 / 5, *GATE_TIMINGS)
    bus = bridge.use(start_bus(clock=Clock(-600), session_queues=["requests"]))
    target.script = lambda call: None if target.calls else Answer(503)
    bus.send(message(1, session_id="s", time_to_live=timedelta(seconds=300)))
    bridge.start(SERVICEBUS_SESSIONS=True)
    until(lambda: bus.counts().completed, bus.counts)
    assert len(target.jobs) == 1


@pytest.mark.parametrize(
    ("lock", "we_are_ahead_by", "message_age", "held", "wait"),
    [
        (60, 0, 0, 1, 30),
        (2, 0, 3600, 1, 1),
        (300, 0, 0, 12_000, 150),
        (60, 20, 0, 1, 20),
        (60, -20, 0, 1, 2),
        (60, -20, 0, 500, 5),
        (300, -600, 0, 3000, 15),
        (300, -600, 0, 12_000, 48),
        (5, -600, 3600, 1, 2),
        (5, -600, 0, 3000, 2.5),
        (5, 600, 3600, 3000, 2),
    ],
)
def test_how_long_a_lock_goes_unrenewed(lock, we_are_ahead_by, message_age, held, wait):
    expiry, now, enqueued = (
        datetime.fromtimestamp(10**9 + s, UTC) for s in (lock, we_are_ahead_by, -message_age)
    )
    clock = LockClock(Timings())
    assert clock.renewal_wait(clock.duration(expiry, now, enqueued), held) == wait
