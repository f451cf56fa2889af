"""The Celery app that the benchmarks send tasks to."""

import os

from celery import Celery

app = Celery("shop", broker=os.environ.get("SHOP_BROKER"))


@app.task(name="noop")
def noop(n, padding=""):
    pass
