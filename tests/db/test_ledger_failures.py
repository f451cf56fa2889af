"""A bridge whose PostgreSQL goes silent or is behind PgBouncer, and one whose ledger refuses a write."""

import traceback
from contextlib import closing

import pytest
from sqlalchemy import MetaData

from bridge.db.database import DatabaseUnavailable
from bridge.drain.ledger.store import Ledger, LedgerFault
from tests.support.bridge import message
from tests.support.postgres import left_in_sessions
from tests.support.waiting import until


def test_the_bridge_leaves_silent_connections(bridge, bus, target, relay):
    bus.send(message("before"))
    bridge.start(BRIDGE_DATABASE_URL=relay.url)
    until(lambda: bus.counts().completed == 1)
    relay.go_silent()
    bus.send(*map(message, range(5)))
    until(lambda: bus.counts().completed == 6)
    assert len(target.posted()) == 6


def test_the_bridge_works_behind_pgbouncer_and_leaves_nothing_there(bridge, bus, target, pgbouncer):
    url = pgbouncer.new_database()
    replica = bridge.start(BRIDGE_DATABASE_URL=url)
    for count in range(1, 13):  # the driver would prepare a statement on its sixth use
        bus.send(message(count % 10, f"c{count % 10}"))
        until(lambda count=count: bus.counts().completed == count)
    assert (len(target.posted()), replica.failures, left_in_sessions(url)) == (10, [], [])


def run(statement):
    return lambda connection: connection.exec_driver_sql(statement).close()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "statement", ["INSERT INTO bridge_version VALUES (NULL)", "SELECT missing FROM bridge_version"]
)
async def test_a_bug_is_no_outage(database_url, statement):
    with closing(Ledger(database_url, "scope")) as ledger:
        with pytest.raises(LedgerFault) as raised:
            await ledger.write(run(statement))
        told = "".join(traceback.format_exception(raised.value))
        assert "exec_driver_sql(statement)" in told and "Failing row" not in told
        assert await ledger.exists()


@pytest.mark.anyio
async def test_a_database_that_comes_back_empty_is_an_outage_that_heals(database_url):
    def drop_all(connection):
        (tables := MetaData()).reflect(connection)
        tables.drop_all(connection)

    with closing(Ledger(database_url, "scope")) as ledger:
        await ledger.write(drop_all)
        with pytest.raises(DatabaseUnavailable):
            await ledger.read(run("SELECT 1 FROM bridge_correlations"))
        await ledger.read(run("SELECT 1 FROM bridge_correlations"))
