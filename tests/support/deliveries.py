"""Single tries of a message, without a running replica."""

import asyncio

import pytest

from bridge.drain.domain.verdict import Outcome, Verdict
from bridge.drain.ledger.claims import Claims
from bridge.drain.runtime.route import open_route
from tests.support.queue import RunningQueue


def on_route(bridge, work, **settings):
    async def run():
        async with open_route(bridge.load(**settings), bridge.timings) as route:
            route.intake.synced = True
            return await work(route)

    return asyncio.run(run())


def deliver(bridge, messages, **settings):
    """Returns their verdicts, and settles nothing, as if their locks were lost."""

    async def submit(route):
        return [await route.submitter.submit(await route.reader.read(each)) for each in messages]

    return on_route(bridge, submit, **settings)


def lose_the_answer(bridge, request_of, *, arrives=True, **settings):
    async def post(route):
        claims = Claims(route.ledger)
        claim = await claims.claim(await request_of(route))
        if arrives:
            assert (await route.target.post(claim.request)).status == 202
        await claims.record(claim, Verdict(Outcome.FAILED, "HTTP 502", status=502, unknown=True))

    on_route(bridge, post, **settings)


@pytest.fixture
def queue_as_target(bridge, tmp_path):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as running:
        bridge.settings["BRIDGE_TARGET_URL"] = f"{running.url}/v1/jobs"
        yield running
