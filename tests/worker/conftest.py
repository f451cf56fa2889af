import pytest

from tests.support.queue import RunningQueue
from tests.worker.helpers import Trail, start_worker


@pytest.fixture
def clock():
    """The real one, unless a test is marked with `stopped_clock`."""


@pytest.fixture
def queue(tmp_path, clock):
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db", clock=clock) as running:
        yield running


@pytest.fixture
def trail(sbridge):
    return Trail(sbridge.folder)


@pytest.fixture
def work(sbridge, queue, trail):
    def start(*jobs, url=queue.url, **options):
        return start_worker(sbridge, url, *jobs, **options)

    return start
