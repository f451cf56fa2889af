import math
from contextlib import ExitStack

import pytest

from bridge.queue.storage.schema import metadata
from tests.support.queue import Clock, RunningQueue


def empty(queue):
    def delete_all(connection):
        for table in metadata.tables:
            connection.exec_driver_sql(f"DELETE FROM {table}")

    queue.run(queue.service.store._database.write(delete_all))
    # A fraction that an earlier test left would make this test's sums and dates inexact.
    queue.clock.now = float(math.ceil(queue.clock.now))


@pytest.fixture(scope="session")
def _on_sqlite(tmp_path_factory):
    with RunningQueue(f"sqlite:///{tmp_path_factory.mktemp('queue')}/queue.db", clock=Clock()) as queue:
        yield queue


@pytest.fixture(scope="session")
def _on_postgresql(postgres):
    with RunningQueue(postgres.new_database(), clock=Clock()) as queue:
        yield queue


@pytest.fixture(params=["sqlite", "postgresql"])
def queue(request):
    """An empty queue on each database, whose time stands still until `advance`."""
    running = request.getfixturevalue(f"_on_{request.param}")
    empty(running)
    return running


@pytest.fixture
def any_queue(_on_sqlite):
    """For what does not depend on the database."""
    empty(_on_sqlite)
    return _on_sqlite


@pytest.fixture
def start(tmp_path):
    """Starts a service of the test's own, on SQLite unless given a URL."""
    with ExitStack() as stack:
        yield lambda url=f"sqlite:///{tmp_path}/own.db", **options: stack.enter_context(
            RunningQueue(url, **options)
        )
