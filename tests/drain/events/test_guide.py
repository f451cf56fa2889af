"""The Python example in docs/events.md."""

import re
import sys
from pathlib import Path

from tests.support.queue import RunningQueue
from tests.support.waiting import until

GUIDE = Path(__file__).parents[3] / "docs" / "events.md"


def test_the_python_example_hears_its_job_end(bridge, start_bus, sbridge, tmp_path):
    bus = bridge.use(start_bus(subscriptions=["responses/all"]))
    [example] = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL)
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        bridge.start(BRIDGE_TARGET_URL=f"{queue.url}/v1/jobs", SERVICEBUS_RESPONSE_TOPIC="responses")
        producer = sbridge.spawn(
            sys.executable, "-c", example, SERVICEBUS_CONNECTION_STRING=bus.connection_string
        )

        [job] = until(queue.claim, "the job")
        queue.finish(job)

        assert (job["kind"], job["args"]) == ("reindex", {"product_id": 7})
        assert (producer.code, producer.stdout.split()) == (0, ["accepted", "succeeded"])
