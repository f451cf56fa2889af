"""A resend makes a new job if the first one was lost, and never if it may have run."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from azure.servicebus import ServiceBusMessage

from bridge.drain.ledger.shared_state import set_paused
from tests.drain.events.conftest import on_ledger, submit_without_settling
from tests.support.bridge import message
from tests.support.processes import free_port
from tests.support.queue import RunningQueue, ids
from tests.support.target import Answer

LOST = ("accepted", "failed:JobNotFound")


def request(correlation, kind="bill"):
    return ServiceBusMessage(f'{{"kind": "{kind}"}}', correlation_id=correlation)


@pytest.fixture
def open_queue(bridge, tmp_path):
    """Each is at the same address, on the database of that name."""
    port = free_port()
    bridge.settings["BRIDGE_TARGET_URL"] = f"http://127.0.0.1:{port}/v1/jobs"
    return lambda name: RunningQueue(f"sqlite:///{tmp_path}/{name}.db", port=port)


@pytest.mark.usefixtures("each_database")
@pytest.mark.parametrize("rate_limit", [None, 100], ids=["polled in bulk", "polled singly"])
def test_after_a_restore_only_the_lost_jobs_are_made_again(
    bridge, bus, listener, open_queue, tmp_path, rate_limit
):
    with open_queue("live"):
        bridge.start(BRIDGE_TARGET_RATE_LIMIT=rate_limit)
        bus.send(request("kept"))
        listener.hears("kept", "accepted")
    shutil.copy(tmp_path / "live.db", tmp_path / "backup.db")
    with open_queue("live"):
        bus.send(request("lost"))
        listener.hears("lost", "accepted")

    with open_queue("backup") as queue:
        listener.hears("lost", *LOST)
        bus.send(request("lost", kind="other"))
        story = (*LOST, "conflict:CorrelationConflict")
        listener.hears("lost", *story)
        bus.send(request("kept"), request("lost"))
        listener.hears("kept", "accepted", "accepted")
        listener.hears("lost", *story, "accepted")
        queue.finish(*queue.claim())

        first, *_, again, ended = listener.hears("lost", *story, "accepted", "succeeded")
        assert first["job_id"] != again["job_id"] == ended["job_id"]
        bus.send(request("lost"))
        listener.hears("lost", *story, "accepted", "succeeded", "succeeded")
        assert len(queue.jobs()) == 2


def test_a_message_that_was_still_on_the_bus_is_told_of_its_new_job(bridge, bus, listener, open_queue):
    bus.send(request("1"))
    with open_queue("live"):
        submit_without_settling(bridge, bus)
    with open_queue("backup") as queue:
        on_ledger(bridge, lambda ledger: set_paused(ledger, True))
        bridge.start()
        listener.hears(1, *LOST)
        on_ledger(bridge, lambda ledger: set_paused(ledger, False))
        listener.hears(1, *LOST, "accepted")
        queue.run_next()
        listener.hears(1, *LOST, "accepted", "succeeded")


def test_a_job_that_ran_and_was_deleted_before_a_poll_does_not_run_again(bridge, bus, listener, open_queue):
    with open_queue("live") as queue:
        bus.send(request("1"))
        bridge.drain()
        queue.run_next()
        [job_id] = ids(queue.jobs())
        assert queue.request("DELETE", f"/v1/jobs/{job_id}").is_success
        bridge.start()
        listener.hears(1, *LOST)

        bus.send(request("1"))
        events = listener.hears(1, *LOST, *LOST)
        assert ({event["job_id"] for event in events}, queue.jobs()) == ({job_id}, [])


def test_a_404_that_is_not_our_queues_lets_no_resend_through(bridge, bus, target, jobs, listener):
    bridge.event_timings = replace(bridge.event_timings, new_job_grace=0)
    jobs.states[1] = Answer(404, {"detail": "no such job"})
    bus.send(message(1), message(2))
    bridge.start()
    listener.hears(1, *LOST)
    bus.send(message(1))
    listener.hears(1, *LOST, "failed:JobNotFound")
    assert sorted(target.posted()) == [1, 2]


def test_without_events_an_operator_reopens_the_requests(bridge, bus, open_queue, tmp_path):
    for name in ("kept", "lost"):
        with open_queue("live"):
            bus.send(request(name))
            bridge.drain()
        if name == "kept":
            shutil.copy(tmp_path / "live.db", tmp_path / "backup.db")

    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger, ledger:
        ledger.execute(
            "UPDATE bridge_correlations SET state = 'unknown' WHERE state = 'accepted' AND updated_at > 0"
        )
    with open_queue("backup") as queue:
        bus.send(request("kept"), request("lost"))
        assert bridge.drain()["completed"] == 2
        assert sorted(job["correlation_id"] for job in queue.jobs()) == ["kept", "lost"]
