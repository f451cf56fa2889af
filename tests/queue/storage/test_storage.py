from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from bridge.db.engine import open_engine
from bridge.errors import BridgeError
from bridge.queue.storage import opening
from bridge.queue.storage.postgresql.sql import QUERIES as POSTGRESQL_QUERIES
from bridge.queue.storage.schema import metadata
from bridge.queue.storage.sqlite.sql import QUERIES as SQLITE_QUERIES
from tests.support.processes import free_port
from tests.support.waiting import until


def rules(connection):
    """What Alembic's comparison leaves out."""
    found = inspect(connection)
    return {
        table: (
            sorted((check["name"], check["sqltext"]) for check in found.get_check_constraints(table)),
            {
                i["name"]: [str(option) for option in i["dialect_options"].values()]
                for i in found.get_indexes(table)
            },
            found.get_pk_constraint(table)["constrained_columns"],
        )
        for table in metadata.tables
    }


@pytest.fixture
def connection(database_url):
    engine = open_engine(database_url)
    with closing(engine.connect()) as connection:
        yield connection
    engine.dispose()


def test_the_migrations_give_the_schema(start, database_url, connection):
    start(database_url).close()
    context = MigrationContext.configure(connection, opts={"version_table": "queue_version"})
    assert compare_metadata(context, metadata) == []
    migrated = rules(connection)
    connection.execute(text("DROP VIEW queue_jobs"))
    metadata.drop_all(connection)
    metadata.create_all(connection)
    assert rules(connection) == migrated


def test_both_databases_have_every_query_that_their_own_folder_does_not_keep_to_itself():
    storage = Path(opening.__file__).parent
    own_code = "".join(file.read_text() for file in storage.glob("*/*.py"))
    lacking = SQLITE_QUERIES.keys() ^ POSTGRESQL_QUERIES.keys()
    assert [name for name in lacking if f'"{name}"' not in own_code] == []


def test_a_database_of_a_newer_version_is_left_alone(start, database_url, connection):
    start(database_url).close()
    connection.execute(text("UPDATE queue_version SET version_num = 'future'"))
    connection.commit()
    with pytest.raises(BridgeError, match="newer version"):
        start(database_url)


def test_a_second_service_on_a_sqlite_file_is_refused_under_any_name(start, tmp_path):
    first = start(f"sqlite:///{tmp_path}/jobs.db")
    (tmp_path / "link.db").symlink_to("jobs.db")
    with pytest.raises(BridgeError, match="another queue service"):
        start(f"sqlite:///{tmp_path}/link.db")
    first.close()
    start(f"sqlite:///{tmp_path}/link.db")


def test_a_file_that_is_no_database_is_named_as_the_cause(start, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    with pytest.raises(BridgeError, match="not a database"):
        start(f"sqlite:///{tmp_path}/notes.txt")


def test_an_outage_gives_503_and_heals_unaided(start, own_postgres):
    queue = start(own_postgres.url())
    job_id = queue.add(delay=0.5)
    own_postgres.stop()
    assert queue.submit(code=503) == queue.expect(503, "GET", "/v1/ready")
    own_postgres.start()
    until(lambda: queue.request("GET", "/v1/ready").status_code == 200)
    assert queue.take(wait=30)["job_id"] == job_id


def test_a_service_that_starts_before_its_database_answers_503_until_that_is_up(start, own_postgres):
    port = free_port()

    def readiness():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/v1/ready", trust_env=False).status_code

    own_postgres.stop()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(start, own_postgres.url(), port=port)
        until(lambda: readiness() == 503)
        own_postgres.start()
        assert starting.result().add()


def test_a_missing_database_stops_the_start(start, postgres):
    with pytest.raises(BridgeError, match="does not exist"):
        start(postgres.url("missing"))
