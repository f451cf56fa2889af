"""The trace context in a bulk POST from a bridge that has tracing off."""

import asyncio

from azure.servicebus import ServiceBusMessage

from tests.support.bridge import message
from tests.support.deliveries import on_route
from tests.support.target import accept_bulks


def context(n):
    return {"traceparent": f"00-{n:032x}-{n:016x}-01", "tracestate": f"a={n}"}


def traced(*numbers):
    return [message(n, application_properties=context(n)) for n in numbers]


def test_each_job_carries_its_own_context_unless_its_body_has_one(bridge, bus, target):
    async def submit_together(route):  # a drain may receive one alone, which then has a POST of its own
        requests = [await route.reader.read(each) for each in bus.active()]
        return await asyncio.gather(*map(route.submitter.submit, requests))

    target.script = accept_bulks
    own = ServiceBusMessage('{"n": 4, "traceparent": "own"}', application_properties=context(4))
    bus.send(*traced(1, 2), message(3), own)
    verdicts = on_route(bridge, submit_together, BRIDGE_TARGET_BULK_URL=f"{target.url}/bulk")
    assert [each.outcome for each in verdicts] == ["accepted"] * 4
    jobs = [job for call in target.calls for job in call.body["jobs"]]
    sent = {job["n"]: {name: job[name] for name in job if name.startswith("trace")} for job in jobs}
    assert sent == {1: context(1), 2: context(2), 3: {}, 4: {"traceparent": "own"}}
