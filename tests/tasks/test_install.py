"""The bridge inside a user's own Celery app, beside that app's tasks."""

import logging
import os
import signal

import pytest
from celery import Celery

import bridge_tasks
from tests.support.bridge import message
from tests.support.processes import BIN
from tests.support.waiting import until
from tests.worker.helpers import alive

TASKS = """
import logging
import bridge_tasks
from celery import Celery

app = Celery("shop", broker="{url}", backend="{url}")
bridge_tasks.install(app)
app.conf.beat_schedule = {{"own": {{"task": "tasks.add", "schedule": 0.5, "args": (20, 3)}}}}

@app.task
def add(a, b):
    logging.getLogger("shop").info("the sum is %s", a + b)
    return a + b
"""


@pytest.fixture
def celery(sbridge, redis_url):
    (sbridge.folder / "tasks.py").write_text(TASKS.format(url=redis_url))
    sbridge.settings |= {"CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS": 0.5}
    quick = ["--without-mingle", "--concurrency", 1, "--loglevel", "info"]
    return lambda *options, **settings: sbridge.spawn(
        BIN / "celery", "-A", "tasks", "worker", *quick, *options, **settings
    )


def replicas(worker):
    return [pid for pid in worker.children() if "replica_main" in os.popen(f"ps -o args= -p {pid}").read()]


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_it_drains_beside_the_apps_own_tasks_logs_and_remote_control(celery, redis_url, bus, target, pool):
    bus.send(*map(message, range(5)))
    # The budget is never spent and no second tick comes, so a task that waited would hold the only slot.
    worker = celery("--pool", pool, "--beat", CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS=3600)
    until(lambda: bus.counts().completed == 5, bus.counts)
    until(lambda: "] the sum is 23" in worker.stderr)
    with Celery(broker=redis_url, set_as_current=False) as client:
        assert until(lambda: client.control.ping(limit=1))
    [replica] = replicas(worker)
    assert (worker.terminate(), len(target.calls), alive(replica)) == (0, 5, False)


def test_a_replica_that_dies_is_replaced_and_none_outlives_its_worker(celery, bus):
    worker = celery("--beat")
    until(lambda: "bus_connected" in worker.stderr)
    os.kill(replicas(worker)[0], signal.SIGKILL)
    until(lambda: "starting another" in worker.stderr)
    bus.send(message(1))
    until(lambda: bus.counts().completed == 1, bus.counts)
    [replica] = replicas(worker)
    worker.kill()
    until(lambda: not alive(replica))


def test_a_bad_setting_stops_only_the_workers_that_take_the_drain_task(celery):
    draining, other = (celery(*more, SERVICEBUS_REQUEST_QUEUE="a,b") for more in ([], ["--queues", "mail"]))
    assert draining.code == 1
    assert "SERVICEBUS_REQUEST_QUEUE" in draining.stderr
    until(lambda: "ready." in other.stderr)
    assert replicas(other) == []


def test_installing_adds_to_a_schedule_that_is_loaded_later_and_changes_nothing_else():
    handlers, (app, plain) = list(logging.root.handlers), (Celery(set_as_current=False) for _ in range(2))
    bridge_tasks.install(app)
    app.config_from_object({"CELERY_BEAT_SCHEDULE": {"own": {}}}, namespace="CELERY")  # as Django apps do
    assert set(app.conf.beat_schedule) == {"own", "bridge_tasks.drain"}
    assert {name for name in plain.conf if app.conf[name] != plain.conf[name]} <= {"beat_schedule"}
    assert logging.root.handlers == handlers
