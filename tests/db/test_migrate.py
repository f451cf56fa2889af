import asyncio
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import inspect, text

from bridge.db.database import Database
from bridge.db.migrate import current_revision, migrate
from bridge.errors import BridgeError

pytestmark = pytest.mark.anyio

REVISION = """
import time
from alembic import op

revision, down_revision = {!r}, {!r}

def upgrade():
    time.sleep(0.02)  # gives another thread the chance to take `op` over
    op.execute("CREATE TABLE table_" + revision + " (n integer)")
"""


@pytest.fixture
def revisions(tmp_path):
    (folder := tmp_path / "revisions").mkdir()
    (folder / "first.py").write_text(REVISION.format("1", None))
    (folder / "second.py").write_text(REVISION.format("2", "1"))
    return folder


async def test_three_databases_migrate_at_once_in_one_process(tmp_path, revisions):
    with ExitStack() as stack:
        databases = [stack.enter_context(closing(Database(f"sqlite:///{tmp_path}/{n}.db"))) for n in range(3)]
        await asyncio.gather(*(each.write(lambda c: migrate(c, revisions, "version")) for each in databases))
        for each in databases:
            assert await each.read(lambda c: inspect(c).get_table_names()) == [
                "table_1",
                "table_2",
                "version",
            ]


async def test_the_revision_is_read_and_an_unknown_one_is_refused(database_url, revisions):
    with closing(Database(database_url)) as database:
        assert await database.read(lambda c: current_revision(c, revisions, "version")) is None
        for _ in range(2):
            await database.write(lambda c: migrate(c, revisions, "version"))
            assert await database.read(lambda c: current_revision(c, revisions, "version")) == "2"
        await database.write(lambda c: c.execute(text("UPDATE version SET version_num = '3'")))
        with pytest.raises(BridgeError, match="a newer version"):
            await database.read(lambda c: current_revision(c, revisions, "version"))
        with pytest.raises(BridgeError, match="a newer version"):
            await database.write(lambda c: migrate(c, revisions, "version"))
