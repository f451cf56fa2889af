"""Where a job's status is asked for, and with which headers."""

import asyncio
from dataclasses import replace

import pytest
from sqlalchemy import select

from bridge.admin.trace import trace
from bridge.drain.ledger.schema import correlations, watches
from tests.support.bridge import message
from tests.support.deliveries import on_route
from tests.support.target import Answer


@pytest.mark.parametrize(
    ("body", "location"),
    [
        (b"", "/jobs/1"),
        ({"status_url": "/jobs/1"}, "/jobs/2"),
        ({"status_url": "//other.test/jobs/2"}, "/jobs/1"),
    ],
)
def test_a_location_on_the_targets_origin_is_the_status_url(bridge, bus, listener, jobs, body, location):
    jobs.refusals[1], jobs.states[1] = Answer(202, body, {"Location": location}), {"status": "done"}
    bus.send(message(1))
    bridge.start()
    listener.hears(1, "accepted", "succeeded")


@pytest.mark.usefixtures("each_database")
def test_a_job_is_polled_and_traced_with_the_headers_of_its_post(bridge, bus, target, listener, jobs):
    bridge.settings["BRIDGE_TARGET_HEADERS"] = {"X-Tenant": "hush-{subject}"}
    bus.send(message(1, subject="north"))

    async def submit(route):
        route.intake.synced = True
        request = await route.submitter.read(bus.active()[0])
        await route.submitter.submit(replace(request, header_fields={"subject": "north"}))
        return await route.ledger.read(
            lambda c: [c.execute(select(t)).one() for t in (correlations, watches)]
        )

    assert "hush" not in str([tuple(row) for row in on_route(bridge, submit)])
    jobs.states[1] = {"status": "done"}
    bridge.start()
    listener.hears(1, "accepted", "succeeded")
    target.always(200, {"status": "done"})
    assert asyncio.run(trace(bridge.load(), "1")).requests[0].job.status == "done"
    assert {call.path for call in target.calls} == {"/v1/jobs", "/jobs/1", "/v1/jobs/job-1"}
    assert {call.headers["X-Tenant"] for call in target.calls} == {"hush-north"}
