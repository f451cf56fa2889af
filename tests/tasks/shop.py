"""A Celery app as a team has it. Its tasks append what they did to the file `done`."""

import json
import os
from pathlib import Path

from celery import Celery, chord, signals

print("the shop is loading")
app = Celery("shop", broker=os.environ["SHOP_BROKER"], backend=os.environ["SHOP_BROKER"])
app.conf.task_routes = {"billing.*": {"queue": "money"}}


@signals.worker_ready.connect
def on_ready(**_):
    note("worker_ready")


def note(*words):
    with Path("done").open("a") as file:
        print(json.dumps(words, default=repr), file=file)


@app.task(name="billing.charge", bind=True, max_retries=1)
def charge(self, order_id):
    if not self.request.retries:
        raise self.retry(countdown=0)
    note("charged", order_id, self.request.id)


@app.task(name="billing.total")
def total(amounts):
    chord(double.s(each) for each in amounts)(add_up.s())


@app.task(name="billing.double")
def double(amount):
    return 2 * amount


@app.task(name="billing.add_up")
def add_up(amounts):
    note("total", sum(amounts))


@app.task(name="echo", bind=True)
def echo(self, value):
    asked = self.request
    options = [asked.delivery_info["routing_key"], bool(asked.eta), bool(asked.expires)]
    note("echo", value, *options, asked.get("traceparent"), asked.get("X-Correlation-Id"))
