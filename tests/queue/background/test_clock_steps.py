"""The queue's clock is set forward or back while real time goes on as usual."""

import pytest

from bridge.jobs.declaring.definition import JobDefinition
from bridge.queue.background.clock_watch import GRACE_SECONDS, ClockReading
from bridge.queue.timings import Timings
from tests.support.queue import Clock, ids, ticket

DAY = 86_400
YEAR = 365 * DAY


class Machine:
    """Services on one database, with a clock that can be set and a monotonic one that cannot."""

    def __init__(self, start, url):
        self.clock, self.monotonic, self.services = Clock(), Clock(0), []
        self._start, self._url = start, url

    def start(self, **options):
        timings = Timings(monotonic=self.monotonic)
        self.services.append(self._start(self._url, clock=self.clock, timings=timings, **options))
        self.step(0)
        return self.services[-1]

    def stop(self):
        self.services.pop().close()

    def step(self, seconds):
        self.clock.now += seconds
        for queue in self.services:
            while queue.run(queue.service.timer.tick()) <= 0:
                pass

    def wait(self, seconds):
        for _ in range(seconds):
            self.monotonic.now += 1
            self.step(1)

    def sweep(self):
        timer = self.services[0].service.timer
        self.services[0].run(timer.due.sweep(timer.clock_watch.trusted_now))


@pytest.fixture
def machine(start, database_url):
    return Machine(start, database_url)


def test_a_slow_reading_is_no_step():
    assert ClockReading(1030, 1, 31).step_since(ClockReading(1000, 0, 0)) == 0
    assert ClockReading(1001, 1, 31).step_since(ClockReading(1000, 0, 0)) == 0


@pytest.mark.parametrize("step", [120, YEAR])
def test_a_step_forward_takes_no_time_from_a_lease(machine, database_url, step):
    queue = machine.start()
    if database_url.startswith("postgresql"):
        machine.start()
    queue.bulk([{}, {}])
    healthy, abandoned = queue.claim(lease=60)
    machine.step(step)
    machine.wait(59)
    assert queue.work(renew=[ticket(healthy)])["lost"] == []
    machine.wait(2)
    assert queue.statuses(ids([healthy, abandoned])) == ["running", "ready"]


def test_a_short_time_ahead_starts_and_deletes_nothing(machine):
    queue = machine.start()
    done = queue.add(idempotency_key="k")
    queue.run_next()
    tomorrow = queue.add(delay=DAY)
    batch_id = queue.expect(202, "POST", "/v1/batches", {"open": True})["batch_id"]
    machine.step(YEAR)
    machine.wait(3)
    machine.sweep()
    assert queue.add(idempotency_key="k") == done
    machine.step(-YEAR)
    machine.sweep()
    assert queue.statuses([done, tomorrow]) == ["succeeded", "scheduled"]
    assert queue.add(idempotency_key="k") == done
    assert queue.read(f"/v1/batches/{batch_id}")["status"] == "open"


def test_a_clock_that_stays_ahead_is_believed_in_the_end(machine):
    queue = machine.start()
    queue.add(delay=DAY)
    machine.step(YEAR)
    machine.wait(GRACE_SECONDS)
    queue.run_next()
    machine.step(YEAR)
    machine.monotonic.now += 3600
    machine.step(3600)
    machine.sweep()
    assert queue.jobs() == []


@pytest.mark.parametrize("restart", [False, True])
def test_nothing_waits_for_a_time_that_was_counted_from_a_clock_a_year_ahead(machine, restart):
    jobs = {
        "task": JobDefinition(lambda: None, kind="task"),
        "often": JobDefinition(lambda: None, "*/5 * * * * *", kind="often", queue="cron"),
    }
    rated = {"rate_limit": {"limit": 1, "per": 5}, "queue": "rated"}
    queue = machine.start(jobs=jobs)
    next_year = queue.add(delay=YEAR + DAY)
    debounced = queue.add(coalesce={"debounce": 5})
    machine.step(YEAR)
    queue.submit(coalesce={"debounce": 30})
    machine.wait(GRACE_SECONDS)
    queue.bulk([{}, {}, rated, rated])
    abandoned, retried = queue.claim(queues=["default"], lease=5)
    queue.fail(retried)
    queue.run_next(queues=["rated"])
    delayed = queue.add(delay=5)
    runs = len(queue.jobs(kind="often"))

    if restart:
        machine.stop()
    machine.step(-YEAR)
    if restart:
        queue = machine.start(jobs=jobs)
    assert queue.claim(queues=["default", "rated"]) == []
    machine.wait(25)
    assert queue.statuses([debounced, delayed, *ids([abandoned, retried])]) == ["ready"] * 4
    assert len(queue.claim(queues=["rated"])) == 1
    assert len(queue.jobs(kind="often")) == runs + 5
    assert queue.status(next_year) == "scheduled"


def test_a_small_step_back_does_not_repeat_a_recurring_run(machine):
    machine.clock.now -= 1
    queue = machine.start(jobs={"hourly": JobDefinition(lambda: None, "0 * * * *", kind="hourly")})
    machine.wait(2)
    machine.step(-5)
    machine.wait(10)
    assert len(queue.jobs()) == 1
