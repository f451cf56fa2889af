"""Even a step of the ledger's own clock gives no false ending, and stalls nothing."""

import pytest
from sqlalchemy import func, select

from bridge.drain.events import outbox
from bridge.drain.ledger.schema import watches
from bridge.drain.ledger.store import Ledger
from tests.drain.events.conftest import on_ledger, submit_without_settling
from tests.support.bridge import message
from tests.support.target import Answer
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("each_database")

DAY = 86400


@pytest.fixture
def set_clock(monkeypatch):
    now = Ledger.now
    return lambda ahead: monkeypatch.setattr(Ledger, "now", lambda ledger: now(ledger) + ahead)


def polled_lately(ledger):
    query = select(func.count()).where(watches.c.polled_at > ledger.now() - DAY)
    return ledger.read(lambda connection: connection.scalar(query))


def test_a_clock_that_is_days_ahead_ends_no_job(bridge, bus, jobs, listener, set_clock):
    jobs.states = {2: Answer(503), 3: Answer(hang_up=True)}
    bus.send(*map(message, (1, 2, 3)))
    bridge.start()
    until(lambda: all(map(jobs.polls, (1, 2, 3))))

    set_clock(8 * DAY)
    until(lambda: on_ledger(bridge, polled_lately) == 3)
    jobs.states[4] = {"status": "done"}  # by its ending, those polls have been answered
    bus.send(message(4))
    listener.hears(4, "accepted", "succeeded")
    jobs.states = {n: {"status": "done"} for n in (1, 2, 3)}
    set_clock(0)
    for n in jobs.states:
        listener.hears(n, "accepted", "succeeded")


def test_a_clock_that_is_set_back_stalls_no_poll_and_no_lease(bridge, bus, jobs, listener, set_clock):
    jobs.states[1] = {"status": "done"}
    bus.send(message(1))
    submit_without_settling(bridge, bus)
    assert on_ledger(bridge, lambda ledger: outbox.take_turn(ledger, outbox.Lease("killed", 6))).events

    set_clock(-600)
    bridge.start()
    listener.hears(1, "accepted", "succeeded")
