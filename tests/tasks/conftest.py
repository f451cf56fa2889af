import pytest

from tests.support.processes import free_port, require
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _settings(sbridge, bridge):
    sbridge.settings = bridge.settings


@pytest.fixture
def redis_url(sbridge):
    port = free_port()
    server = sbridge.spawn(require("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
    until(lambda: "Ready to accept" in server.stdout)
    return f"redis://127.0.0.1:{port}"
