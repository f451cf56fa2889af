import json
import sys
from pathlib import Path

import pytest

from tests.support.queue import RunningQueue
from tests.worker.helpers import JOBS, LEASE, Trail

# The defaults, scaled down together with the lease.
QUICK = {"lease": LEASE, "clean_up": 1, "stall_notice": 0.5, "restart": 0.1, "restart_after_bad_start": 0.5}


@pytest.fixture
def queue(tmp_path):
    """Its clock is the real one, so a lease that is not renewed lapses."""
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as running:
        yield running


@pytest.fixture
def trail(sbridge):
    return Trail(sbridge.folder)


@pytest.fixture
def work(sbridge, queue, trail):
    """Starts a real worker. Other keywords change its `Timing`."""

    def start(jobs=JOBS, url=queue.url, processes=1, concurrency=16, **timing):
        options = {"jobs": str(jobs), "processes": processes, "concurrency": concurrency}
        script = Path(__file__).with_name("scaled_worker.py")
        return sbridge.spawn(
            sys.executable, "-P", script, json.dumps([options, QUICK | timing]), QUEUE_URL=url
        )

    return start
