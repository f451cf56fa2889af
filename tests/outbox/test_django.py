"""A real Django project, with its migration, its relay and its own tests."""

import sys

import pytest
from sqlalchemy import make_url

from tests.outbox.test_outbox import mariadb, url  # noqa: F401 (fixtures)
from tests.support.queue import RunningQueue
from tests.support.waiting import until

SETTINGS = """
import pymysql
pymysql.install_as_MySQLdb()
SECRET_KEY = "x"
INSTALLED_APPS = ["bridge.django"]
DATABASES = {{"default": {database!r}}}
"""
SUBMITS = """
import asyncio, contextlib
import bridge.django
from bridge import call
from django.core.management import call_command
from django.db import transaction

call_command("migrate")
call_command("makemigrations", check=True)
with contextlib.suppress(KeyError), transaction.atomic():
    bridge.django.submit(call("k", {"n": "rolled back"}))
    raise KeyError
with transaction.atomic():
    bridge.django.submit("k", {"n": "committed"})
    bridge.django.submit("k", {"n": "refused"}, batch_id="none")
asyncio.run(bridge.django.submit_async("k", {"n": "awaited"}))
"""
TESTS = """
import bridge.django
from bridge import job
from bridge.testing import InProcessQueue
from django.db import transaction
from django.test import TestCase

@job
def bill(order):
    return order

class Billing(TestCase):
    def test_it(self):
        with InProcessQueue(bill) as queue:
            bridge.django.submit(bill.call(1))
            with transaction.atomic():
                bridge.django.submit(bill.call(2))
                transaction.set_rollback(True)
            self.assertEqual([each.job.result for each in queue.run_until_idle()], [1])
"""


@pytest.fixture
def manage(sbridge, url):  # noqa: F811
    parts = make_url(url)
    database = {"ENGINE": f"django.db.backends.{parts.drivername.replace('sqlite', 'sqlite3')}"}
    database |= {"NAME": parts.database, "USER": parts.username, "HOST": parts.host, "PORT": parts.port}
    (sbridge.folder / "settings.py").write_text(SETTINGS.format(database=database))
    sbridge.settings["DJANGO_SETTINGS_MODULE"] = "settings"
    return lambda *words: sbridge.spawn(sys.executable, "-m", "django", *words)


def test_the_relay_moves_what_was_committed(manage, sbridge, tmp_path):
    done = manage("shell", "-c", SUBMITS)
    assert done.code == 0, done.stdout + done.stderr
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue:
        sbridge.settings["QUEUE_URL"] = queue.url
        relay = manage("sbridge_relay")
        until(lambda: "no such batch" in relay.stderr)
        assert sorted(each["args"]["n"] for each in queue.jobs()) == ["awaited", "committed"]
        assert relay.terminate() == 0


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_test_case_needs_no_relay(manage, sbridge):
    (sbridge.folder / "tests.py").write_text(TESTS)
    ran = manage("test", "tests")
    assert ran.code == 0 and "Ran 1 test" in ran.stderr, ran.stderr
