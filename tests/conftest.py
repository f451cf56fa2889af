import gc
import os
import signal
from contextlib import closing

import pytest

from tests.support.bridge import bridge  # noqa: F401 (fixture)
from tests.support.bus import bus, frequent_renewals, start_bus  # noqa: F401 (fixtures)
from tests.support.deliveries import queue_as_target  # noqa: F401 (fixture)
from tests.support.identity import credential, issuer  # noqa: F401 (fixtures)
from tests.support.postgres import PgBouncer, Postgres, Relay
from tests.support.processes import Launcher, free_port, is_setting, require
from tests.support.quick import skip_processes_and_servers
from tests.support.target import target  # noqa: F401 (fixture)
from tests.support.waiting import until


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that need a process or a server")


@pytest.fixture(scope="session", autouse=True)
def _only_quick_tests_if_asked(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            skip_processes_and_servers(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def _short_collections():
    """A full collection would otherwise stop every thread while it walks all that the tests imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def _signals_reach_processes():
    """A background job may ignore these two, and the processes that tests start would inherit that."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path):
    """A developer's own environment and `.env` must never point a test at a real namespace."""
    for name in filter(is_setting, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    """Shared between tests, so never stop it: use `own_postgres` for outages."""
    with closing(Postgres(autovacuum=False)) as server:  # it would visit the database of every past test
        yield server


@pytest.fixture
def own_postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with closing(PgBouncer(postgres)) as pooler:
        yield pooler


@pytest.fixture
def relay(postgres, monkeypatch):
    """Its connections can go silent. The deadlines that notice this are scaled down."""
    monkeypatch.setattr("bridge.db.postgresql.STATEMENT_SECONDS", 1)
    with closing(Relay(postgres)) as relay:
        yield relay


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def sbridge(tmp_path):
    with closing(Launcher(tmp_path)) as launcher:
        yield launcher
        print(launcher.report())


@pytest.fixture
def redis_url(sbridge):
    port = free_port()
    server = sbridge.spawn(require("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
    until(lambda: "Ready to accept" in server.stdout)
    return f"redis://127.0.0.1:{port}"
