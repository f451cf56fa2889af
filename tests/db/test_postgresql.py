"""Silent connections, slow statements, failovers and PgBouncer."""

import asyncio
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from bridge.db.database import Database, DatabaseUnavailable
from bridge.db.migrate import migrate
from tests.db.test_database import insert, stored, with_table
from tests.support.postgres import left_in_sessions

pytestmark = pytest.mark.anyio


def run(statement):
    return lambda connection: connection.scalar(text(statement))


async def test_silent_connections_are_replaced(relay):
    with await with_table(relay.url) as database:
        await asyncio.gather(*(database.read(run("SELECT pg_sleep(0.05)")) for _ in range(4)))
        relay.go_silent()
        await database.write_grouped(insert, 1)
        assert await asyncio.gather(*(database.read(stored) for _ in range(4))) == [[1]] * 4


async def test_a_silent_commit_is_an_outage_and_its_locks_are_freed(relay):
    with await with_table(relay.url) as database:
        with pytest.raises(DatabaseUnavailable, match="no answer within"):
            await database.write(lambda c: (insert(c, [1]), relay.go_silent()))
        await database.write_grouped(insert, 1)
        assert await database.read(stored) == [1]


async def test_only_a_migration_may_outlast_the_deadline(relay, tmp_path):
    (tmp_path / "slow.py").write_text(
        "from alembic import op\nrevision, down_revision = '1', None\n"
        "def upgrade(): op.execute('SELECT pg_sleep(1.3)')"
    )
    with closing(Database(relay.url)) as database:
        await database.write(lambda c: migrate(c, tmp_path, "version"))
        with pytest.raises(DatabaseUnavailable, match="statement timeout"):
            await database.write(run("SELECT pg_sleep(1.3)"))


async def test_a_connection_to_a_server_that_turned_read_only_is_left(postgres):
    with await with_table(postgres.new_database()) as database:
        await database.write(run("SELECT set_config('default_transaction_read_only', 'on', false)"))
        await database.write_grouped(insert, 1)
        assert await database.read(stored) == [1]


async def test_behind_pgbouncer_our_settings_hold_and_do_not_leak(pgbouncer):
    url = pgbouncer.new_database()
    with closing(Database(url, postgresql_settings={"jit": "off"})) as database:
        settings = run("SELECT current_setting('jit') || ' ' || current_setting('statement_timeout')")
        assert set(await asyncio.gather(*(database.read(settings) for _ in range(40)))) == {"off 10s"}
        assert left_in_sessions(url) == []


async def test_a_pooled_connection_that_was_cut_is_replaced(pgbouncer, postgres):
    url = pgbouncer.new_database()
    with await with_table(url) as database:
        with psycopg.connect(postgres.url()) as admin:
            cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(cut, [url.rpartition("/")[2]])
        await database.write_grouped(insert, 1)


@pytest.mark.parametrize("statement", ["SELEKT 1", "SELECT missing FROM numbers", "SELECT 1 FROM missing"])
async def test_a_wrong_query_is_no_outage(database_url, statement):
    with await with_table(database_url) as database, pytest.raises(DBAPIError):
        await database.write(run(statement))
