import json

import pytest

from bridge.drain.events.timings import EventTimings
from tests.support.deliveries import on_route
from tests.support.target import Answer
from tests.support.waiting import PATIENCE, until


class Listener:
    """What a producer would find on the response entity."""

    def __init__(self, bus, entity="responses"):
        self.bus, self.entity = bus, entity

    @property
    def messages(self):
        return self.bus.active(self.entity)

    def events(self, correlation=None):
        events = [json.loads(b"".join(message.body)) for message in self.messages]
        return [
            event for event in events if correlation is None or event["correlation_id"] == str(correlation)
        ]

    def story(self, correlation):
        """Each event as `status` or `status:error_code`."""
        return [":".join(filter(None, (e["status"], e["error_code"]))) for e in self.events(correlation)]

    def hears(self, correlation, *story):
        until(lambda: len(self.story(correlation)) >= len(story), lambda: f"{story} in {self.events()}")
        assert self.story(correlation) == list(story)
        return self.events(correlation)


class Jobs:
    """Scripts the target: the job of {"n": n} is at /jobs/n, and runs until `states[n]` says otherwise."""

    def __init__(self, target):
        self.states, self.refusals = {}, {}
        self._target = target
        target.script = self.answer

    def answer(self, call):
        if call.method == "POST":
            n = call.body["n"]
            return self.refusals.get(n) or Answer(202, {"job_id": f"job-{n}", "status_url": f"/jobs/{n}"})
        state = self.states.get(int(call.path.rpartition("/")[2]), {"status": "running"})
        return state if isinstance(state, Answer) else Answer(200, state)

    def polls(self, n):
        return sum(call.path == f"/jobs/{n}" for call in list(self._target.calls))


def on_ledger(bridge, work):
    return on_route(bridge, lambda route: work(route.ledger))


def submit_without_settling(bridge, bus, **options):
    """As a delivery of each message whose lock is then lost, or with `peeked`, as a probe."""

    async def submit(route):
        for each in bus.active():
            await route.submitter.submit(await route.submitter.read(each), **options)

    on_route(bridge, submit)


@pytest.fixture(autouse=True)
def _short_rests_and_long_patience(bridge):
    bridge.event_timings = EventTimings(interval=0.1, idle_scan=0.1, catch_up=PATIENCE, shutdown=PATIENCE + 1)


@pytest.fixture
def listener(bridge, bus):
    bridge.settings["SERVICEBUS_RESPONSE_QUEUE"] = "responses"
    return Listener(bus)


@pytest.fixture
def jobs(target):
    return Jobs(target)


@pytest.fixture
def each_database(bridge, database_url):
    bridge.settings["BRIDGE_DATABASE_URL"] = database_url
