import os
import signal
from pathlib import Path

import httpx
import pytest

from bridge import BridgeError, Client
from bridge.drain.settings import load_routes
from bridge.up.routes_bus import RoutesBus
from bridge.up.sources import find_sources
from tests.support.processes import free_port
from tests.support.queue import RunningQueue
from tests.support.waiting import PATIENCE, until

TASKS = """
import pathlib, time
from bridge import job
from shop import words

@job
def say():
    pathlib.Path("shop/written_by_a_job.py").write_text(str(time.time()))
    return words.WORD

@job
def held():
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return words.WORD
"""
ROUTE = '[routes.{0}]\ntopic = "{0}"\nsubscription = "all"\n'


def write(folder, files):
    """Each file changes in one step, which cannot be taken for two saves."""
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / "unsaved").write_text(text)
        (folder / "unsaved").replace(folder / name)


def say(client):
    return client.wait(client.submit("say").job_id).result


def interrupt(process):
    """As a terminal does. Every process that it had started must be gone when it exits."""
    children = process.children()
    process.signal_all(signal.SIGINT)
    assert process.code == 0 and "Traceback" not in process.stderr
    for pid in children:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_up_reloads_jobs_and_routes_and_loses_nothing(sbridge):
    folder, port, bus_port = sbridge.folder, free_port(), free_port()
    write(folder, {"tasks.py": TASKS, "shop/words.py": "WORD = 'old'", "routes.toml": ROUTE.format("first")})
    options = ["--jobs=tasks.py", "--routes=routes.toml", f"--port={port}", f"--bus-port={bus_port}"]
    up = sbridge.start("up", "--reload", *options, f"--page-port={(page_port := free_port())}")
    until(lambda: f":{bus_port}" in up.stdout)
    with Client(f"http://127.0.0.1:{port}") as client:
        assert say(client) == "old"
        held = client.submit("held").job_id
        until(lambda: client.get(held).status == "running")

        write(folder, {"shop/words.py": "WORD = ("})
        until(lambda: "worker_stopping" in up.stderr)
        write(folder, {"go": ""})
        until(lambda: "SyntaxError" in up.stderr)
        assert (client.get(held).result, client.get(held).attempt) == ("old", 1)
        assert httpx.get(f"http://127.0.0.1:{page_port}/", timeout=PATIENCE, trust_env=False).is_success
        sbridge.run("send", '{"kind": "say"}')  # it waits on the bus, since the bridge is stopped

        write(folder, {"shop/words.py": "WORD = 'new'"})
        until(lambda: [each.result for each in client.jobs(kind="say")] == ["new", "old"])

        write(folder, {"routes.toml": ROUTE.format("first") + ROUTE.format("second")})
        until(lambda: up.stderr.count("Reloaded.") == 2)
        sbridge.run("send", "--route=second", '{"kind": "held"}')
        until(lambda: len(list(client.jobs(kind="held", status="succeeded"))) == 2)
    shown = httpx.get(f"http://127.0.0.1:{page_port}/page/routes", timeout=PATIENCE, trust_env=False).json()
    assert [route["name"] for route in shown["routes"]] == ["first", "second"]
    assert up.stderr.count("web_listening") == 1
    assert (up.stderr.count("Reloading"), up.stderr.count("worker_stopping")) == (3, 1)
    interrupt(up)


def test_work_waits_for_jobs_that_load_and_for_its_worker_at_ctrl_c(sbridge, tmp_path):
    write(sbridge.folder, {"tasks.py": TASKS, "shop/other.py": ""})
    with RunningQueue(f"sqlite:///{tmp_path}/queue.db") as queue, Client(queue.url) as client:
        work = sbridge.start(
            "work", "--reload", "--jobs", "tasks.py", "--queues=default", QUEUE_URL=queue.url
        )
        until(lambda: "cannot import name 'words'" in work.stderr)
        write(sbridge.folder, {"shop/words.py": "WORD = 'old'"})
        assert say(client) == "old"
        write(sbridge.folder, {"tasks.py": TASKS + "\n"})
        until(lambda: "worker_stopping" in work.stderr)
        interrupt(work)


def test_the_sources_are_what_the_jobs_import_now_or_later():
    imported = {
        "tasks.py": "import importlib, bridge\nprint('hello')\nimportlib.import_module('shop.found')\n"
        "@bridge.job\ndef run():\n    import later",
        "shop/found.py": "def helper():\n    from . import near",
        "shop/near.py": "",
        "later.py": "import shop.deep",
        "shop/deep.py": "def (",
    }
    write(Path(), imported | {"unused.py": ""})
    assert set(filter(Path.exists, find_sources("tasks.py"))) == {Path(name).resolve() for name in imported}


def test_an_entity_on_the_bus_cannot_gain_sessions():
    bus = RoutesBus(free_port())
    settings = {"SERVICEBUS_CONNECTION_STRING": bus.connection_string}
    bus.add_entities(load_routes(**settings), [])
    with pytest.raises(BridgeError, match="start `sbridge up` again"):
        bus.add_entities(load_routes(**settings, SERVICEBUS_SESSIONS="true"), [])
