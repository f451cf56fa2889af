"""The bridge inside the test's own process, which spares each test a process start."""

import asyncio
import json
import threading
from dataclasses import asdict, replace

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.domain.timings import Timings
from bridge.drain.events.timings import EventTimings
from bridge.drain.runtime.once import drain_once
from bridge.drain.runtime.route import open_routes
from bridge.drain.runtime.thread import ReplicaThread
from bridge.drain.settings import UNNAMED, BridgeSettings, load_destinations, load_routes

GATE_TIMINGS = (
    *("sync_interval", "proof_wait", "return_wait"),
    *("first_back_off", "longest_back_off", "longest_throttled_back_off"),
)
PROBE_TIMINGS = ("first_probe_wait", "longest_probe_wait")


def message(n, correlation=None, **envelope):
    """The body is {"n": n}, and n is its correlation id unless another is given."""
    return ServiceBusMessage(json.dumps({"n": n}), correlation_id=str(correlation or n), **envelope)


class RunningReplica:
    """Ticks follow each other at once, as with catch-up."""

    def __init__(self, routes, *timings, destinations=()):
        self.failures = []
        self._thread = ReplicaThread(routes, self.failures.append, *timings, destinations=destinations)
        self._stopped = threading.Event()
        threading.Thread(target=self._tick, daemon=True).start()

    @property
    def route(self):
        [route] = self._thread._replica.routes
        return route

    @property
    def health(self):
        return self._thread._replica.health

    def stop(self):
        self._stopped.set()
        self._thread.stop()
        self._thread.join()

    def _tick(self):
        while not self._stopped.wait(0.02) and not self.failures:
            self._thread.tick(1)


class Bridge:
    """`settings` go by variable name, so they also suit the `sbridge` fixture. Keywords override them."""

    def __init__(self, **settings):
        self.settings = settings
        self.timings, self.event_timings = Timings(), EventTimings()
        self.replicas = []
        self.expects_a_bug = False

    def scale(self, factor, *names):
        """Multiplies those timings for every replica and tick that starts from now on."""
        self.timings = replace(self.timings, **{name: getattr(self.timings, name) * factor for name in names})

    def use(self, bus):
        self.settings["SERVICEBUS_CONNECTION_STRING"] = bus.connection_string
        return bus

    def load(self, **settings):
        return BridgeSettings.load(**self.settings | settings)

    def load_routes(self, **settings):
        return load_routes(**self.settings | settings)

    def tick_routes(self, **settings):
        async def once():
            async with open_routes(self._routes(settings), self.timings, self.event_timings) as routes:
                return await drain_once(routes)

        return asyncio.run(once())

    def tick(self, **settings):
        [tick] = self.tick_routes(**settings).values()
        return tick

    def _routes(self, settings):
        """A test may pass `rules` or `envelope` as a setting, without a routes file."""
        if "BRIDGE_ROUTES_FILE" in self.settings | settings:
            return self.load_routes(**settings)
        return {UNNAMED: self.load(**settings)}

    def drain(self, **settings):
        """The counts of one tick that are not zero."""
        tick = self.tick(**settings)
        assert tick.error is None
        return {name: count for name, count in asdict(tick.counts).items() if count}

    def start(self, **settings):
        timings, destinations = (
            (self.timings, self.event_timings),
            load_destinations(**self.settings | settings),
        )
        self.replicas.append(RunningReplica(self._routes(settings), *timings, destinations=destinations))
        return self.replicas[-1]


@pytest.fixture
def bridge(bus, target, tmp_path):
    """Between the `bus` and `target` fixtures, with a SQLite ledger."""
    ours = Bridge(BRIDGE_TARGET_URL=target.url, BRIDGE_DATABASE_URL=f"sqlite:///{tmp_path}/ledger.db")
    ours.use(bus)
    yield ours
    for replica in ours.replicas:
        replica.stop()
    assert [replica.failures for replica in ours.replicas if replica.failures] == []
    if not ours.expects_a_bug:
        assert [replica.health.bug for replica in ours.replicas if replica.health.bug] == []
