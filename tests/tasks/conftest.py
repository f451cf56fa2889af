import pytest


@pytest.fixture(autouse=True)
def _settings(sbridge, bridge):
    sbridge.settings = bridge.settings
