"""Submits inside a SQLAlchemy transaction, and the relay, on each database."""

import json
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from structlog.testing import capture_logs

from bridge import BridgeError, Client, InvalidJob, call, job
from bridge.jobs.client import relay
from bridge.jobs.declaring.definition import JobDefinition
from bridge.outbox import Outbox
from bridge.outbox.rows import SqlAlchemyRows, open_engine
from bridge.testing import InProcessQueue
from bridge.tracing.spans import CurrentSpan, remote
from bridge.tracing.trace_context import TraceContext
from tests.drain.mapping.samples import TRACE
from tests.support.mariadb import MariaDb
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import until

OUTBOX = Outbox(sa.MetaData())
KILLED_RELAY = """
import os, signal, sys
from bridge import Client
from bridge.jobs.client.relay import relay_some
from bridge.outbox.rows import SqlAlchemyRows, open_engine
from sqlalchemy import event

rows, client = SqlAlchemyRows(engine := open_engine(sys.argv[1])), Client()
for steps in range(100):
    if not (pid := os.fork()):
        left = iter(range(steps))
        def step(*_, **__):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        for moment in ("before_cursor_execute", "after_cursor_execute", "commit"):
            event.listen(engine, moment, step)
        client._http.event_hooks = {"request": [step], "response": [step]}
        os._exit(relay_some(rows, client, 0))
    if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) >= 0:
        sys.exit(print(steps, code))
"""


@job
def bill(order: int | str) -> object:
    return order


@pytest.fixture(scope="session")
def mariadb():
    with closing(MariaDb()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def url(request):
    if request.param == "sqlite":
        Path("shop.db").touch()
        return f"sqlite:///{Path('shop.db').absolute()}"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def engine(url):
    OUTBOX.table.create(engine := open_engine(url))
    yield engine
    engine.dispose()


@pytest.fixture
def queue(tmp_path):
    with RunningQueue(
        f"sqlite:///{tmp_path}/queue.db", jobs={"bill": JobDefinition(bill, kind="bill")}
    ) as queue:
        yield queue


@pytest.fixture
def relay_once(engine, queue):
    with Client(queue.url) as client:
        yield lambda now=0: relay.relay_some(SqlAlchemyRows(engine), client, now)


def commit(engine, *calls):
    with engine.begin() as connection:
        for each in calls:
            OUTBOX.submit(connection, each)


def left_in(engine):
    with engine.connect() as connection:
        return connection.execute(OUTBOX.table.select()).all()


def orders(queue):
    return sorted(each["args"]["order"] for each in queue.jobs())


def test_a_job_is_made_if_and_only_if_the_transaction_commits(engine, queue, relay_once):
    with Session(engine) as session:
        OUTBOX.submit(session, bill.call("rolled back"))
        session.rollback()
        with CurrentSpan(remote(TraceContext(TRACE))):
            OUTBOX.submit(session, bill.call("Łódź 🧾 \\"), priority=3, correlation_id="c")
        assert (relay_once(), queue.jobs()) == (0, [])
        session.commit()
    assert (relay_once(), left_in(engine)) == (1, [])
    [made] = queue.jobs()
    assert (made["args"], made["priority"]) == ({"order": "Łódź 🧾 \\"}, 3)
    assert (made["correlation_id"], made["traceparent"]) == ("c", TRACE)


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_a_transaction_that_commits_late_is_neither_waited_for_nor_missed(engine, queue, relay_once):
    with engine.begin() as slow:
        OUTBOX.submit(slow, bill.call(0))
        commit(engine, bill.call(1), bill.call(2))
        assert (relay_once(), orders(queue)) == (2, [1, 2])
    assert (relay_once(), orders(queue)) == (1, [0, 1, 2])


def test_a_relay_that_is_killed_at_each_step_in_turn_makes_each_job_once(url, engine, queue, sbridge):
    commit(engine, *map(bill.call, range(3)))
    killed = sbridge.spawn(sys.executable, "-c", KILLED_RELAY, url, QUEUE_URL=queue.url)
    assert killed.code == 0, killed.stderr
    steps, moved_at_last = map(int, killed.stdout.split())
    assert (steps >= 11, moved_at_last, orders(queue), left_in(engine)) == (True, 3, [0, 1, 2], [])


def test_two_relays_move_many_rows_once(url, engine, queue, sbridge):
    relays = [sbridge.start("relay", QUEUE_URL=queue.url, BRIDGE_RELAY_DATABASE_URL=url) for _ in range(2)]
    until(lambda: all("relay_started" in each.stderr for each in relays))
    commit(engine, *map(bill.call, range(1200)))
    until(lambda: not left_in(engine))
    assert (orders(queue), [each.terminate() for each in relays]) == (list(range(1200)), [0, 0])


def test_a_refused_row_stays_with_its_cause_and_holds_no_other_up(engine, queue, relay_once):
    commit(engine, call("unknown"), call("bill", {"order": [1]}), bill.call("x" * 100_000), bill.call("7"))
    with engine.begin() as connection:
        connection.execute(OUTBOX.table.insert(), relay.Row("edited", "{", 1)._asdict())
    assert (relay_once(), relay_once(59), len(queue.jobs())) == (5, 0, 2)
    causes = sorted(row.error[:10] for row in left_in(engine))
    assert causes == ["args.order", "body: Inva", "kind: no s"]
    with RunningQueue("sqlite:///deployed.db") as deployed, Client(deployed.url) as client:
        relay.relay_some(SqlAlchemyRows(engine), client, 60)
    assert [row.id for row in left_in(engine)] == ["edited"]


def test_outages_of_the_queue_and_the_database_are_waited_out(own_postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_RETRY_SECONDS", 0.02)
    OUTBOX.table.create(engine := open_engine(own_postgres.url()))
    commit(engine, bill.call(1))
    port, stop = free_port(), threading.Event()
    client = Client(f"http://127.0.0.1:{port}", patience=0)
    with capture_logs() as logs, client:
        (
            thread := threading.Thread(
                target=relay.keep_relaying, args=[SqlAlchemyRows(engine), client, stop]
            )
        ).start()
        try:
            until(lambda: "cannot reach the queue" in str(logs))
            own_postgres.stop()
            until(lambda: "cannot use the table" in str(logs))
            with RunningQueue(f"sqlite:///{tmp_path}/queue.db", port=port) as queue:
                own_postgres.start()
                until(lambda: orders(queue) == [1] and logs[-1]["event"] == "relay_resumed")
        finally:
            stop.set()
            thread.join()
            engine.dispose()


@pytest.mark.anyio
async def test_async_sessions_and_connections_in_a_users_test():
    engine = create_async_engine("sqlite+aiosqlite://")
    async with InProcessQueue(bill) as queue:
        async with engine.begin() as connection:
            await connection.run_sync(OUTBOX.table.create)
            await OUTBOX.submit_async(connection, bill.call(1))
            with pytest.raises(BridgeError, match="submit_async"):
                OUTBOX.submit(connection, bill.call(0))
        async with AsyncSession(engine) as session:
            await OUTBOX.submit_async(session, bill.call(2))
            assert [each.job.result for each in await queue.run_until_idle_async()] == [1]
            await session.commit()
        assert [each.job.result for each in await queue.run_until_idle_async()] == [2]
    await engine.dispose()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_users_test_that_rolls_everything_back_still_sees_its_commits(engine):
    with InProcessQueue(bill) as queue, engine.connect() as outer, outer.begin() as transaction:
        with Session(outer, join_transaction_mode="create_savepoint") as session:
            with session.begin_nested():
                OUTBOX.submit(session, bill.call(1))
            session.begin_nested()
            OUTBOX.submit(session, bill.call(2))
            session.get_nested_transaction().rollback()
            assert queue.run_until_idle() == []
            session.commit()
        assert [each.job.result for each in queue.run_until_idle()] == [1]
        transaction.rollback()


def test_a_call_that_could_never_be_relayed_is_refused_at_once():
    for args, cause in ({"a": object()}, "not JSON"), ({"a": "x" * 2**24}, "16 MiB"):
        with pytest.raises(InvalidJob, match=cause):
            relay.row_for(call("k", args))
    assert json.loads(relay.row_for(call("k", idempotency_key="mine")).request)["idempotency_key"] == "mine"


@pytest.mark.parametrize(
    ("given", "driver"),
    [
        ("postgres://h/d", "psycopg"),
        ("postgresql+asyncpg://h/d", "psycopg"),
        ("mysql+aiomysql://h/d", "pymysql"),
        ("mariadb://h/d", "pymysql"),
    ],
)
def test_the_relay_takes_the_url_that_the_app_has(given, driver):
    assert open_engine(given).driver == driver


@pytest.mark.parametrize(
    ("given", "cause"),
    [("hush", "SQLAlchemy's URL"), ("sqlite:///typo.db", "does not exist"), ("mssql://u:hush@h/d", "pyodbc")],
)
def test_a_url_that_cannot_work_stops_the_start(given, cause):
    with pytest.raises(BridgeError, match=cause) as raised:
        open_engine(given)
    assert "hush" not in str(raised.value)


def test_a_row_whose_key_has_another_job_stays_and_rows_keep_their_order(engine, queue, relay_once):
    commit(engine, *(call("bill", {"order": n}, idempotency_key=str(n % 50)) for n in range(51)))
    with capture_logs() as logs:
        relay_once()
    assert [each["args"]["order"] for each in queue.jobs()] == list(range(50))
    assert [each["event"] for each in logs].count("row_refused") == len(left_in(engine)) == 1
    assert relay_once(now=2**40) == 0
