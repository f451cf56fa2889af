"""The guide's tests, run by a pytest of their own, beside those that change a whole process."""

import subprocess
import sys
from pathlib import Path

from tests.docs.examples import blocks, write_if_named

DJANGO = """
import django, pytest
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}})
django.setup()
from django.db import connection, models, transaction
from bridge import job
from bridge.testing import InProcessQueue

class Order(models.Model):
    class Meta:
        app_label = "shop"

@job
def plain():
    return Order.objects.create().pk

@job
async def awaited():
    return (await Order.objects.acreate()).pk

def test_jobs_are_inside_the_tests_transaction():
    with connection.schema_editor() as editor:
        editor.create_model(Order)
    with transaction.atomic(), InProcessQueue([plain, awaited]) as queue:
        Order.objects.create()
        queue.client.submit_many([plain.call(), awaited.call()])
        assert [each.job.result for each in queue.run_until_idle()] == [2, 3]
        transaction.set_rollback(True)
    assert Order.objects.count() == 0
"""


def test_the_examples_pass_and_so_do_jobs_in_a_django_transaction():
    assert all(write_if_named(text) for _, text in blocks("guides/test-jobs.md"))
    assert all(write_if_named(text) for _, text in blocks("guides/wait-in-a-job.md"))
    Path("test_django.py").write_text(DJANGO)
    options = ["-q", "-Werror", "--disable-plugin-autoload", "-p", "anyio"]
    ran = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    assert ran.returncode == 0 and "6 passed" in ran.stdout, ran.stdout + ran.stderr
