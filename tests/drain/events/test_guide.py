"""The producers in the guide to sending requests."""

import sys

import pytest

from tests.docs.examples import blocks, write_if_named
from tests.support.javascript import sdk_folder
from tests.support.processes import require
from tests.support.queue import RunningQueue
from tests.support.waiting import until


@pytest.fixture(params=["python", "javascript"])
def producer_command(request, sbridge):
    for _, text in blocks("guides/send-requests.md"):
        write_if_named(text, sbridge.folder)
    if request.param == "python":
        return sys.executable, "producer.py"
    require("npm")
    (sbridge.folder / "node_modules").symlink_to(sdk_folder() / "node_modules")
    return require("node"), "producer.mjs"


def test_the_producer_hears_its_job_end(producer_command, bridge, start_bus, sbridge, tmp_path):
    bus = bridge.use(start_bus(subscriptions=["responses/all"]))
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        bridge.start(BRIDGE_TARGET_URL=f"{queue.url}/v1/jobs", SERVICEBUS_RESPONSE_TOPIC="responses")
        producer = sbridge.spawn(*producer_command, SERVICEBUS_CONNECTION_STRING=bus.connection_string)

        [job] = until(queue.claim, "the job")
        queue.finish(job)

        assert (job["kind"], job["args"]) == ("reindex", {"product_id": 7})
        assert (producer.code, producer.stdout.split()) == (0, ["accepted", "succeeded"])
