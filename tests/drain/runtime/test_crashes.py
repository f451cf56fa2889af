"""kill -9 at each step between receiving a message and completing it."""

import signal
import sys

import pytest

from tests.support.bridge import message
from tests.support.waiting import until

DIE_ON_ENTERING = """
import os, pkgutil, sys
from bridge.cli.main import main
from bridge.drain.domain import timings

timings.DEFAULT_TIMINGS = timings.Timings(claim_lease=0.5)
owner, step = sys.argv.pop().rsplit(".", 1)
setattr(pkgutil.resolve_name(f"bridge.drain.{owner}"), step, lambda *_, **__: os.kill(os.getpid(), 9))
main()
"""


@pytest.mark.parametrize(
    ("step", "posts"),
    [
        ("ledger.claims.Claims.claim", 1),
        ("target.client.TargetClient.post", 1),
        ("ledger.claims.Claims.record", 2),
        ("bus.receiver.ManagedReceiver.settle", 1),
    ],
)
def test_a_crash_loses_nothing_and_doubles_nothing(sbridge, bridge, start_bus, target, step, posts):
    bus = bridge.use(start_bus(lock_seconds=2))
    bus.send(message(1))
    assert (
        sbridge.spawn(sys.executable, "-c", DIE_ON_ENTERING, "drain", step, **bridge.settings).code
        == -signal.SIGKILL
    )
    assert bus.counts().completed == 0
    bridge.start()
    until(lambda: bus.counts().completed == 1, bus.counts)
    assert (len(target.calls), len(target.jobs), bus.dead()) == (posts, 1, [])


def test_even_a_lost_ledger_makes_one_job(bridge, bus, target):
    for ledger in ("first", "second"):
        bus.send(message(1))
        bridge.drain(BRIDGE_DATABASE_URL=f"sqlite:///{ledger}.db")
    assert (len(target.calls), len(target.jobs)) == (2, 1)
