from contextlib import ExitStack, closing

import pytest
from structlog.testing import capture_logs

from tests.drain.flow.fake_bus import FakeAcceptor, FakeReceiver
from tests.drain.flow.world import World


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries


@pytest.fixture
def new_world(monkeypatch, logs):
    monkeypatch.setattr("bridge.drain.bus.in_flight.ManagedReceiver", FakeReceiver)
    monkeypatch.setattr("bridge.drain.pipeline.session_consumer.SessionAcceptor", FakeAcceptor)
    with ExitStack() as worlds:
        yield lambda *answer, **options: worlds.enter_context(closing(World(*answer, **options)))
