"""A Celery app as the target, with a real Redis and a real Celery worker."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage
from celery import Celery, shared_task

from bridge import job
from bridge.admin.dead_letters.replay import replay
from bridge.admin.doctor import run_checks
from bridge.admin.trace import trace
from bridge.drain.domain.verdict import Outcome
from bridge.drain.events.timings import EventTimings
from bridge.settings import SettingsError
from tests.admin.helpers import places
from tests.drain.events.conftest import Listener
from tests.drain.mapping.samples import TRACE
from tests.drain.test_routes_file import one
from tests.support.bridge import GATE_TIMINGS, PROBE_TIMINGS
from tests.support.deliveries import on_route
from tests.support.processes import free_port, require
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.bus(partitions=1, duplicate_detection_seconds=0)

BY_TYPE = [{"kind": "{type}", "args": "{payload}"}]


def event(kind, text, id=None, **envelope):
    id = id or uuid.uuid4().hex
    return ServiceBusMessage(text, subject=kind, message_id=id, correlation_id=id, **envelope)


class Shop:
    def __init__(self, sbridge):
        self._sbridge, self.port = sbridge, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start_redis(self):
        command = require("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""
        self.redis = self._sbridge.spawn(*command)
        until(lambda: "Ready to accept" in self.redis.stdout)

    def start_worker(self):
        options = "-P", "solo", "-Q", "money,celery,urgent", "--without-mingle", "--without-gossip"
        self._sbridge.spawn(sys.executable, "-m", "celery", "-A", "shop", "worker", *options)

    def done(self, what):
        lines = Path("done").read_text().split("\n")[:-1] if Path("done").exists() else []
        return [words[1:] for words in map(json.loads, lines) if words[0] == what]

    def waiting(self):
        with Celery(broker=self.url, set_as_current=False).connection_for_read() as connection:
            return connection.default_channel.client.llen("celery")


@pytest.fixture
def shop(sbridge, bridge, monkeypatch):
    monkeypatch.chdir(sbridge.folder)
    shutil.copy(Path(__file__).with_name("shop.py"), "shop.py")
    shop = Shop(sbridge)
    shop.start_redis()
    monkeypatch.setenv("SHOP_BROKER", shop.url)
    bridge.settings["BRIDGE_TARGET_CELERY_APP"] = "shop:app"
    return shop


def test_tasks_run_once_with_their_routing_retries_and_chords(shop, bridge, bus, target):
    bridge.event_timings = EventTimings(shutdown=PATIENCE)
    shop.start_worker()
    charge = event("billing.charge", '{"order_id": 7}', "m1")
    bus.send(charge, charge, event("billing.total", '{"amounts": [1, 2, 3]}'))
    counts = bridge.drain(rules=BY_TYPE, SERVICEBUS_RESPONSE_QUEUE="responses", BRIDGE_JOB_MAX_AGE_SECONDS=1)
    assert counts == {"received": 3, "submitted": 2, "duplicates": 1, "completed": 3}
    until(lambda: shop.done("total") == [[12]] and shop.done("charged"))
    [found] = asyncio.run(trace(bridge.load(rules=BY_TYPE), "m1")).requests
    assert (shop.done("charged"), found.job.status) == ([[7, found.job_id]], "sent")
    assert (set(Listener(bus).story("m1")), target.calls) == ({"accepted"}, [])


def test_options_digits_and_the_trace_reach_the_task(shop, bridge, bus):
    shop.start_worker()
    rule = {"kind": "echo", "args": {"value": "{payload}"}, "queue": "urgent", "delay": 0.01, "expires": 600}
    text = '[10.50, 12345678901234567890.12, "Łódź\\n"]'
    bus.send(event("any", text, "m1", application_properties={"traceparent": TRACE}))
    bridge.drain(rules=[rule])
    value = [10.5, "Decimal('12345678901234567890.12')", "Łódź\n"]
    assert until(lambda: shop.done("echo")) == [[value, "urgent", True, True, TRACE, "m1"]]


def test_what_could_never_run_is_dead_lettered_and_can_be_replayed(shop, bridge, bus):
    causes = {
        "kind: the Celery app has no task 'eco'; did you mean echo?": event("eco", '{"value": 1}'),
        "kind: the Celery app has no task 'celery.chain'": event("celery.chain", "{}"),
        "args: echo() got an unexpected keyword argument 'valeu'": event("echo", '{"valeu": 1}'),
        "args: echo() missing 1 required": event("echo", "{}"),
        "only __type__ and __value__": event("echo", '{"value": {"__type__": "x", "__value__": 1}}'),
    }
    bus.send(*causes.values(), event("echo", '{"value": 1}'))
    assert bridge.drain(rules=BY_TYPE) == {"received": 6, "submitted": 1, "completed": 1, "dead_lettered": 5}
    said = {each.message_id: each.dead_letter_error_description for each in bus.dead()}
    assert [cause for cause, sent in causes.items() if cause not in said[sent.message_id]] == []
    mended = bridge.load(rules=[{"kind": "echo", "args": {"value": 1}}])
    assert (asyncio.run(replay(mended, places(bus))).accepted, shop.waiting()) == (5, 6)


def test_a_delay_that_would_run_a_task_twice_is_refused(shop, bridge, bus):
    bus.send(*({"kind": "echo", "args": {"value": 1}, "delay": delay} for delay in (3599, 3600)))
    assert bridge.drain()["submitted"] == shop.waiting() == 1
    assert "visibility_timeout of 3600 s" in bus.dead()[0].dead_letter_error_description


def test_without_rules_the_body_is_the_request(shop, bridge, bus):
    request = {"kind": "echo", "args": {"value": 1}}
    bus.send(request, request | {"priority": 1})
    assert bridge.drain(BRIDGE_IDEMPOTENCY_FIELD="key")["submitted"] == shop.waiting() == 1
    assert "priority: a Celery task takes only" in bus.dead()[0].dead_letter_error_description


def test_a_task_that_is_sent_again_has_the_same_id(shop, bridge, bus):
    bus.send(event("echo", '{"value": 1}'))

    async def send_twice(route):
        request = await route.reader.read(bus.active()[0])
        return [(await route.target.post(request)).content for _ in range(2)]

    first, second = on_route(bridge, send_twice, rules=BY_TYPE)
    assert first == second and uuid.UUID(json.loads(first)["job_id"])


@pytest.mark.parametrize("fault", ["the broker dies", "the broker freezes", "the sender dies"])
def test_an_outage_dead_letters_nothing_and_heals(shop, bridge, bus, fault):
    bridge.scale(0.1, *GATE_TIMINGS, *PROBE_TIMINGS)
    replica = bridge.start(rules=BY_TYPE, BRIDGE_TARGET_TIMEOUT_SECONDS=1)
    bus.send(event("echo", '{"value": 0}'))
    until(lambda: bus.counts().completed == 1)
    if fault == "the sender dies":
        found = subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-f", "task_sender"])
        os.kill(int(found), signal.SIGKILL)
    else:
        shop.redis.kill() if fault == "the broker dies" else shop.redis.signal_all(signal.SIGSTOP)
    bus.send(*(event("echo", '{"value": 1}') for _ in range(10)))
    if fault != "the sender dies":
        until(lambda: replica.route.intake.gate.is_shut and replica.route.submitter.outcomes[Outcome.FAILED])
        assert "Celery's broker" in replica.route.intake.gate.reason and bus.counts().completed == 1
        shop.start_redis() if fault == "the broker dies" else shop.redis.signal_all(signal.SIGCONT)
    until(lambda: bus.counts().completed == 11)
    assert shop.waiting() >= 10 and bus.dead() == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rules": [{"kind": "billing.chrage"}]}, "rule 1: kind: .* did you mean billing.charge?"),
        ({"BRIDGE_TARGET_CELERY_APP": "shop:missing"}, "BRIDGE_TARGET_CELERY_APP: cannot load shop:missing"),
        ({"BRIDGE_TARGET_CELERY_APP": "eager"}, "no worker would get its tasks"),
    ],
)
def test_a_mistake_stops_the_start(shop, bridge, settings, cause):
    Path("eager.py").write_text("from shop import app\napp.conf.task_always_eager = True")
    with pytest.raises(SettingsError, match=cause):
        bridge.drain(**settings)


def test_the_doctor_tries_the_app_and_its_broker(shop, bridge):
    def finding():
        return asyncio.run(run_checks(bridge.load(rules=[{"kind": "echo", "args": {"value": 1}}])))[-1]

    assert finding().result == "ok"
    shop.redis.kill()
    assert "cannot connect to Celery's broker" in finding().detail


def test_the_apps_signals_and_broker_stay_apart_from_the_bridges_own(shop, sbridge, bus):
    bus.send({"kind": "echo", "args": {"value": 1}})
    assert json.loads(sbridge.run("drain", "--json").stdout)["submitted"] == 1
    shop.redis.kill()
    bus.send("not JSON")
    running = sbridge.start("run", CELERY_BROKER_URL=shop.url, CELERY_RESULT_BACKEND="django-db")
    until(bus.dead)
    assert (running.terminate(), shop.done("worker_ready")) == (0, [])


DJANGO_PROJECT = {
    "webshop/__init__.py": "",
    "webshop/settings.py": """
import os
SECRET_KEY = "x"
INSTALLED_APPS = ["django.contrib.contenttypes", "billing"]
CELERY_BROKER_URL = os.environ["SHOP_BROKER"]
""",
    "webshop/celery.py": """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webshop.settings")
app = Celery("webshop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
""",
    "billing/__init__.py": "",
    "billing/tasks.py": """
from pathlib import Path
from celery import shared_task
from django.contrib.contenttypes.models import ContentType

@shared_task
def charge(order_id):
    Path("done").write_text(f'["charged", {order_id}, "{ContentType.__name__}"]\\n')
""",
}


def test_a_django_projects_tasks_are_found_and_run(shop, sbridge, bridge, bus):
    for name, text in DJANGO_PROJECT.items():
        (file := Path(name)).parent.mkdir(exist_ok=True)
        file.write_text(text)
    sbridge.spawn(sys.executable, "-m", "celery", "-A", "webshop", "worker", "-P", "solo", "--without-mingle")
    bus.send(event("OrderPlaced", '{"orderId": 7}'))
    rule = {"kind": "billing.tasks.charge", "args": {"order_id": "{payload.orderId}"}}
    bridge.drain(rules=[rule], BRIDGE_TARGET_CELERY_APP="webshop.celery:app")
    assert until(lambda: shop.done("charged")) == [[7, "ContentType"]]


def test_a_route_has_one_kind_of_target():
    http = {"BRIDGE_TARGET_URL": "https://a.example/", "BRIDGE_TARGET_BULK_URL": "https://a.example/bulk"}
    assert one('target_celery_app = "shop:app"', **http).bulk_url is None
    assert one('target_url = "https://a.example/"', BRIDGE_TARGET_CELERY_APP="shop:app").celery_app is None
    with pytest.raises(SettingsError, match="route a: target_url is for an HTTP target"):
        one('target_celery_app = "shop:app"\ntarget_url = "https://a.example/"')
    with pytest.raises(SettingsError, match="route a: rule 1: max_attempts: a Celery task takes only"):
        one('target_celery_app = "shop:app"\n[[routes.a.rules]]\nkind = "k"\nmax_attempts = 3')


@pytest.mark.parametrize("decorator", [Celery(set_as_current=False).task, shared_task], ids=["own", "shared"])
def test_a_task_is_refused_as_a_job(decorator):
    def charge(): ...

    with pytest.raises(TypeError, match="target_celery_app"):
        job(decorator(charge))
