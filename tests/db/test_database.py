import asyncio
import os
import shutil
import threading
from contextlib import closing

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from bridge.db.database import Database, DatabaseUnavailable, LostRace
from bridge.db.engine import parse_url
from bridge.queue.settings import QueueSettings
from bridge.settings import SettingsError
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.anyio


async def with_table(url):
    database = Database(url)
    await database.write(lambda c: c.execute(text("CREATE TABLE numbers (n integer PRIMARY KEY)")))
    return closing(database)


def stored(connection):
    return connection.scalars(text("SELECT n FROM numbers ORDER BY n")).all()


def insert(connection, numbers):
    connection.execute(text("INSERT INTO numbers VALUES (:n)"), [{"n": n} for n in numbers])
    return [(n, len(numbers)) for n in numbers]


async def test_waiting_writes_share_a_commit_and_get_their_own_answers(database_url):
    with await with_table(database_url) as database:
        answers = await asyncio.gather(*(database.write_grouped(insert, n) for n in range(50)))
        assert answers == [(n, 50) for n in range(50)]


async def test_a_faulty_write_fails_alone(database_url):
    with await with_table(database_url) as database:
        writes = (database.write_grouped(insert, n) for n in (1, 1, 2))
        _, repeat, _ = await asyncio.gather(*writes, return_exceptions=True)
        assert isinstance(repeat, IntegrityError)
        assert await database.read(stored) == [1, 2]


@pytest.mark.parametrize("password", ["p@ss", "p@s/s@", "p%40ss"])
def test_a_password_may_hold_an_at_sign(password):
    url = parse_url(f"postgresql://user:{password}@host/name")
    assert (url.password, url.host, url.database) == (password.replace("%40", "@"), "host", "name")


async def test_an_outage_is_named_and_ends_unaided(own_postgres):
    with await with_table(own_postgres.url()) as database:
        own_postgres.stop()
        with pytest.raises(DatabaseUnavailable):
            await database.write_grouped(insert, 1)
        own_postgres.start()
        await database.write_grouped(insert, 2)
        assert await database.read(stored) == [2]


def replace(file):
    shutil.copy(file, file.with_name("copy")).replace(file)


@pytest.mark.parametrize(
    ("harm", "name"), [(shutil.rmtree, ""), (os.remove, "a.db"), (os.remove, "a.db-wal"), (replace, "a.db")]
)
async def test_nothing_is_answered_from_a_file_that_is_gone(tmp_path, harm, name):
    with await with_table(f"sqlite:///{tmp_path}/data/a.db") as database:
        with pytest.raises(DatabaseUnavailable, match=r"a\.db.* deleted or replaced"):
            await database.write(lambda c: (insert(c, [1]), harm(tmp_path / "data" / name)))
        for later in (database.read(stored), database.write_grouped(insert, 2)):
            with pytest.raises(DatabaseUnavailable, match="deleted or replaced"):
                await later


async def test_a_folder_that_is_moved_back_works_again(tmp_path):
    with await with_table(f"sqlite:///{tmp_path}/data/a.db") as database:
        moved = (tmp_path / "data").rename(tmp_path / "moved")
        with pytest.raises(DatabaseUnavailable):
            await database.write_grouped(insert, 1)
        moved.rename(tmp_path / "data")
        await database.write_grouped(insert, 2)
        assert await database.read(stored) == [2]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://me:s3cret@127.0.0.1/jobs?ssl=true", "no option 'ssl'"),
        ("postgresql://me@127.0.0.1/jobs?sslmode=s3cret", "sslmode"),
        ("postgresql://me@127.0.0.1/jobs?sslmode=require&sslmode=disable", "twice"),
        ("postgresql://me@127.0.0.1/jobs?target_session_attrs=s3cret", "target_session_attrs"),
        ("postgresql://me@127.0.0.1/jobs?sslmode=verify-full&sslrootcert=s3cret", "sslrootcert"),
        ("postgresql://me@127.0.0.1/jobs?connect_timeout=s3cret", "connect_timeout"),
        ("postgresql://me@127.0.0.1/jobs?keepalives_idle=5s", "keepalives_idle"),
        ("postgresql://me:s3cret@127.0.0.1:99999/jobs", "port"),
        ("postgresql://me:s3cret@127.0.0.1:0/jobs", "port"),
        ("postgresql://me@127.0.0.1/jobs?port=s3cret", "port"),
        ("sqlite:///a.db?mode=ro", "no option 'mode'"),
        ("sqlite:///a.db?timeout=s3cret", "options"),
        ("sqlite://data/a.db", "sqlite:///"),
        ("sqlite:///.", "folder"),
        ("sqlite:///new/", "folder"),
    ],
)
def test_a_url_that_can_never_work_is_a_bad_setting(url, words):
    with pytest.raises(SettingsError, match=f"^QUEUE_DATABASE_URL: .*{words}") as raised:
        QueueSettings.load(QUEUE_DATABASE_URL=url)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me@127.0.0.1:5432/jobs?sslmode=verify-full&sslrootcert=system&connect_timeout=2.5",
        "postgres://me@/jobs?host=127.0.0.1:5432&host=127.0.0.2:5433&target_session_attrs=read-write",
        "postgresql:///jobs?host=/run/none&options=-csearch_path%3Dqueue&application_name=queue",
        "sqlite:///new/a.db?timeout=5",
    ],
)
def test_the_drivers_own_options_are_taken(url):
    assert QueueSettings.load(QUEUE_DATABASE_URL=url).database_url == url


async def test_work_that_loses_a_race_is_rolled_back_and_run_again(database_url):
    losses = [LostRace, LostRace]

    def work(connection):
        insert(connection, [1])
        if losses:
            raise losses.pop()

    with await with_table(database_url) as database:
        await database.write(work)
        assert await database.read(stored) == [1]


async def test_a_small_group_passes_a_large_one_that_is_stuck(postgres):
    stuck, freed = threading.Event(), threading.Event()

    def work(_, items):
        if len(items) > 1:
            stuck.set()
            freed.wait(PATIENCE)
        return items

    with closing(Database(postgres.new_database(), writers=2)) as database:
        large = asyncio.gather(*(database.write_grouped(work, n) for n in range(50)))
        await eventually(stuck.is_set)
        assert (await database.write_grouped(work, 50), large.done()) == (50, False)
        freed.set()
        assert await large == list(range(50))
