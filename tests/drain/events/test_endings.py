"""How the endings of jobs are found."""

import threading
from contextlib import closing
from dataclasses import replace

import httpx
import pytest
from sqlalchemy import select, update

from bridge.drain.events import watches
from bridge.drain.events.endings import Ending, ending_of
from bridge.drain.events.event import EventStatus
from bridge.drain.events.lookup import JobLookup, NoEnding
from bridge.drain.ledger import schema
from bridge.drain.settings import EventSettings
from bridge.drain.target.client import TargetClient as Client
from bridge.drain.target.status_path import status_path
from tests.drain.events.conftest import on_ledger, submit_without_settling
from tests.support.bridge import message
from tests.support.deliveries import on_route
from tests.support.queue import RunningQueue
from tests.support.target import Answer, Target
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("job", "ending"),
    [
        ({"status": "Succeeded"}, Ending(EventStatus.SUCCEEDED)),
        ({"state": "SUCCESS", "status": 200}, Ending(EventStatus.SUCCEEDED)),
        ({"runtimeStatus": "Terminated"}, Ending(EventStatus.FAILED, "terminated")),
        (
            {"status": "Failed", "error": {"message": "no disk"}},
            Ending(EventStatus.FAILED, "failed", "no disk"),
        ),
        ({"status": "running", "error": "the last attempt failed"}, None),
        ({"status": ["done"]}, None),
        (["done"], None),
        (None, None),
    ],
)
def test_common_status_words_are_understood(job, ending):
    assert ending_of(job, EventSettings.load()) == ending


@pytest.mark.parametrize(
    ("fields", "error", "error_type"),
    [
        ({}, "words", None),
        ({"error_type": None}, "words", None),
        ({"error_type": "PermanentError"}, "words", "PermanentError"),
        ({"error_type": "KeyError", "reason": "words", "message": "words"}, None, "KeyError"),
        ({"error_type": "KeyError", "status": "cancelled"}, None, "KeyError"),
        ({"error_type": {"name": "KeyError"}}, None, None),
    ],
)
def test_only_words_that_were_meant_for_the_producer_are_given(fields, error, error_type):
    ending = ending_of({"status": "failed", "error": "words"} | fields, EventSettings.load())
    assert (ending.error, ending.error_type) == (error, error_type)


def test_an_exceptions_text_is_neither_published_nor_stored(bridge, bus, target, listener, tmp_path):
    job = {"job_id": "a", "status": "failed", "error": "Password=s3cret", "error_type": "OperationalError"}
    answers = {
        "/v1/jobs": Answer(202, {"job_id": "a", "status_url": "/v1/jobs/a"}),
        "/v1/jobs/a": Answer(200, {"status": "ready"}, {"Link": '</v1/jobs/statuses>; rel="statuses"'}),
        "/v1/jobs/statuses": Answer(200, {"jobs": [job]}),
    }
    target.script = lambda call: answers[call.path]
    bus.send(message(1))
    bridge.start()
    listener.hears(1, "accepted", "failed:failed")
    bus.send(message(1))
    _, failed, again = listener.hears(1, "accepted", "failed:failed", "failed:failed")
    assert (failed["error_type"], failed["error"], again) == ("OperationalError", None, failed)
    assert b"s3cret" not in b"".join(file.read_bytes() for file in tmp_path.glob("ledger.db*"))


def test_status_words_and_their_field_are_settings():
    settings = EventSettings.load(
        BRIDGE_JOB_STATUS_FIELDS="job.phase",
        BRIDGE_JOB_SUCCESS_STATUSES="Shipped",
        BRIDGE_JOB_FAILURE_STATUSES="lost",
    )
    endings = [ending_of({"job": {"phase": word}}, settings) for word in ("shipped", "LOST", "succeeded")]
    assert endings == [Ending(EventStatus.SUCCEEDED), Ending(EventStatus.FAILED, "lost"), None]


@pytest.mark.parametrize(
    ("status_url", "path"),
    [
        ("/v1/jobs/7?code=a%2Fb", "/v1/jobs/7?code=a%2Fb"),
        ("jobs/7", "/v1/jobs/7"),
        ("HTTPS://API.example:443/é", "/%C3%A9"),
        ("http://api.example/7", None),
        ("https://api.example:8443/7", None),
        ("//other.example/7", None),
        ("https://api.example@other.example/7", None),
        ("https://[/7", None),
        ("https://\u2603..example/7", None),
        (None, None),
    ],
)
def test_only_a_path_on_the_targets_origin_is_polled(status_url, path):
    assert status_path(httpx.URL("https://api.example/v1/jobs"), [status_url]) == path


def test_a_jobs_id_leads_below_the_targets_url_if_no_path_was_given():
    target = httpx.URL("https://api.example/v1/jobs/?code=a")
    paths = [status_path(target, ["//other.example/7"], job_id) for job_id in ("a/b", "..")]
    assert paths == ["/v1/jobs/a%2Fb?code=a", "/v1/jobs/%2E%2E?code=a"]
    assert status_path(target, [None, "/given"], "7") == "/given"


def test_polls_back_off():
    assert list(map(watches.wait_at, (0, 8, 500, -500))) == [0.25, 2, 30, 30]


@pytest.mark.usefixtures("each_database")
def test_every_way_to_end_in_our_queue(bridge, bus, listener, tmp_path, monkeypatch):
    calls, call = [], Client.call
    monkeypatch.setattr(Client, "call", lambda c, *a, **k: calls.append(a[1].path) or call(c, *a, **k))
    requests = {
        "works": {"kind": "works", "coalesce": {"key": "k"}},
        "joins": {"kind": "works", "coalesce": {"key": "k"}},
        "breaks": {"kind": "breaks", "max_attempts": 1},
        "holds": {"kind": "slot", "concurrency": {"key": "k", "limit": 1}},
        "shed": {"kind": "slot", "concurrency": {"key": "k", "limit": 1, "on_conflict": "discard"}},
        "waits": {"kind": "slot", "concurrency": {"key": "k", "limit": 1}},
        "excess": {"kind": "slot", "concurrency": {"key": "k", "limit": 1, "max_blocked": 1}},
    }
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        bus.send(*({"correlation_id": name, **job} for name, job in requests.items()))
        bridge.start(
            BRIDGE_TARGET_URL=f"{queue.url}/v1/jobs",
            BRIDGE_CORRELATION_FROM="body.correlation_id",
            SERVICEBUS_DRAIN_CONCURRENCY=1,
        )
        listener.hears("shed", "accepted", "failed:discarded")
        listener.hears("excess", "accepted", "failed:dropped")
        until(lambda: "/v1/jobs/statuses" in calls, "a poll in bulk")

        queue.run_next(kinds=["works"])
        queue.fail(queue.take(kinds=["breaks"]), error="out of paper")
        queue.post(f"/v1/jobs/{listener.events('waits')[0]['job_id']}/cancel")

        ended = [listener.hears(name, "accepted", "succeeded")[1] for name in ("works", "joins")]
        assert ended[0]["job_id"] == ended[1]["job_id"]
        assert listener.hears("breaks", "accepted", "failed:failed")[1]["error"] == "out of paper"
        listener.hears("waits", "accepted", "failed:cancelled")
        assert listener.story("holds") == ["accepted"]


def test_a_job_left_out_of_a_bulk_answer_is_not_found(bridge, bus, target, listener):
    answers = {
        "/v1/jobs": Answer(202, {"job_id": "a", "status_url": "/v1/jobs/a"}),
        "/v1/jobs/a": Answer(200, {"status": "ready"}, {"Link": '</v1/jobs/statuses>; rel="statuses"'}),
        "/v1/jobs/statuses": Answer(200, {"jobs": []}),
    }
    target.script = lambda call: answers[call.path]
    bus.send(message(1))
    bridge.start()
    listener.hears(1, "accepted", "failed:JobNotFound")


def test_jobs_without_an_ending_fail_at_an_age_limit_that_is_set(bridge, bus, target, jobs, listener):
    with closing(Target()) as elsewhere:
        jobs.refusals[1] = Answer(202, {"job_id": "1"})
        jobs.refusals[2] = Answer(202, {"job_id": "2", "status_url": elsewhere.url})
        jobs.states[3] = Answer(302, headers={"Location": elsewhere.url})
        jobs.states[4] = Answer(404)
        jobs.states[5] = Answer(200, {}, {"Link": f'<{elsewhere.url}/statuses>; rel="statuses"'})
        jobs.states[6] = Answer(202, b"")
        bus.send(*map(message, range(1, 8)))
        bridge.start(BRIDGE_JOB_MAX_AGE_SECONDS=0.1, BRIDGE_TARGET_TOKEN="secret")

        for n in range(1, 8):
            code = {1: "NoStatusUrl", 2: "NoStatusUrl", 4: "JobNotFound"}.get(n, "JobTimedOut")
            listener.hears(n, "accepted", f"failed:{code}")
        assert elsewhere.calls == []
        assert {call.headers["Authorization"] for call in target.calls} == {"Bearer secret"}


def test_by_default_only_a_job_that_has_given_no_status_for_a_week_is_given_up(bridge, bus, jobs, listener):
    jobs.refusals[1] = Answer(202, {"job_id": "1"})
    jobs.states[2] = Answer(503)
    bus.send(*map(message, (1, 2, 3)))
    submit_without_settling(bridge, bus)
    long_ago = update(schema.watches).values(accepted_at=1, unseen_since=1, misses=2)
    on_ledger(bridge, lambda ledger: ledger.write(lambda connection: connection.execute(long_ago)))
    bridge.start()
    listener.hears(2, "accepted", "failed:JobTimedOut")
    states = select(schema.watches.c.correlation, schema.watches.c.misses)
    until(
        lambda: on_ledger(bridge, lambda ledger: ledger.read(lambda c: c.execute(states).all())) == [("3", 0)]
    )
    assert listener.story(1) == listener.story(3) == ["accepted"]


def test_a_404_fails_a_job_only_while_the_target_works(bridge, bus, jobs, listener):
    bridge.event_timings = replace(bridge.event_timings, new_job_grace=0)
    jobs.states = {1: Answer(404), 2: Answer(404), 3: Answer(200, b"<html>Sign in"), 4: Answer(hang_up=True)}
    jobs.states[5] = Answer(503)
    bus.send(*map(message, range(1, 6)))
    submit_without_settling(bridge, bus)
    bridge.start()
    until(lambda: jobs.polls(1) > 4)
    assert {event["status"] for event in listener.events()} == {"accepted"}

    jobs.states = {1: Answer(404), 2: {"status": "done"}}
    listener.hears(2, "accepted", "succeeded")
    listener.hears(1, "accepted", "failed:JobNotFound")


def test_a_status_that_hangs_holds_up_no_other(bridge, bus, jobs, listener):
    bridge.event_timings = replace(bridge.event_timings, poll_timeout=3600)
    jobs.states = {1: Answer(after=threading.Event()), 2: {"status": "done"}}
    bus.send(message(1))
    bridge.start()
    until(lambda: jobs.polls(1))
    bus.send(message(2))
    listener.hears(2, "accepted", "succeeded")
    assert jobs.polls(1) == 1


def test_a_poll_that_hangs_is_repeated_sooner_than_a_post_would_be(bridge, bus, jobs, listener):
    bridge.event_timings = replace(bridge.event_timings, poll_timeout=2)
    jobs.states[1] = Answer(after=threading.Event())
    bus.send(message(1))
    bridge.start()
    until(lambda: jobs.polls(1))
    jobs.states[1] = {"status": "done"}
    listener.hears(1, "accepted", "succeeded")


def test_a_retry_after_pauses_every_poll(bridge, target, jobs):
    jobs.states[1] = Answer(429, headers={"Retry-After": "60"})

    async def poll(route):
        lookup = JobLookup(route.target, route.settings, bridge.event_timings)
        return [await lookup.one(f"/jobs/{n}", {}) for n in (1, 2)]

    assert (on_route(bridge, poll), len(target.calls)) == ([NoEnding.SILENT] * 2, 1)


def test_endings_flow_while_the_gate_is_shut(bridge, bus, jobs, listener):
    jobs.refusals[2] = Answer(503, headers={"Retry-After": "600"})
    bus.send(message(1), message(2))
    replica = bridge.start()
    until(lambda: replica.route.intake.gate.shut_reason)
    jobs.states[1] = {"status": "done"}
    listener.hears(1, "accepted", "succeeded")
    assert listener.story(2) == []


def test_with_no_age_no_ending_is_awaited(bridge, bus, jobs, listener):
    bus.send(message(1))
    bridge.drain(BRIDGE_JOB_MAX_AGE_SECONDS=0)
    assert (listener.story(1), jobs.polls(1)) == (["accepted"], 0)
