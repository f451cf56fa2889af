import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from bridge import BridgeError, Client, Status
from bridge.up.launch import launch
from bridge.up_file import UP_FILE, with_up_settings
from tests.support.processes import BIN, free_port
from tests.support.waiting import PATIENCE, until

TASKS = """
from bridge import job

@job
def double(n: int) -> int:
    return 2 * n
"""
ROUTES = """
[routes]
first = { topic = "orders", subscription = "billing", sessions = true }
second = { topic = "orders", subscription = "shipping" }
"""


def test_the_demo_adds_up_and_ignores_the_users_settings(sbridge, bus):
    (sbridge.folder / ".env").write_text("SERVICEBUS_REQUEST_QUEUE=real\nQUEUE_ADMIN_TOKENS=real\n")
    demo = sbridge.start("demo", "--json", SERVICEBUS_CONNECTION_STRING=bus.connection_string)
    assert demo.popen.wait(5 * PATIENCE) == 0, demo.stdout + demo.stderr
    summary = json.loads(demo.stdout)
    assert summary["adds_up"] and summary["reindex_runs"] < summary["updates"]
    assert bus.counts("real").deliveries == bus.counts().deliveries == 0
    assert [file.name for file in sbridge.folder.iterdir()] == [".env"]


def test_up_runs_the_users_jobs_behind_tokens(sbridge):
    (sbridge.folder / "tasks.py").write_text(TASKS)
    url = f"http://127.0.0.1:{free_port()}"
    up = sbridge.start("up", "--jobs", "tasks.py", QUEUE_URL=url, QUEUE_ADMIN_TOKENS="admin")
    until(lambda: "SERVICEBUS_CONNECTION_STRING=" in up.stdout)
    assert f"{url}/ " in up.stdout and "SERVICEBUS_CONNECTION_STRING='Endpoint=" in up.stdout
    sbridge.run("send", '{"kind": "double", "args": {"n": 21}}')
    with Client(url, "admin") as client:
        [job] = until(lambda: list(client.jobs(status=Status.SUCCEEDED)))
    assert job.result == 42
    page = re.search(r"The page is at (\S+)", up.stdout)[1]
    assert "token from QUEUE_ADMIN_TOKENS" in up.stdout
    with httpx.Client(base_url=page, timeout=PATIENCE, trust_env=False) as http:
        assert http.get("page/jobs").status_code == 401
        http.headers["Authorization"] = "Bearer admin"
        assert http.get("page/jobs").json()["total"] == 1
        until(lambda: '"accepted": 1' in http.get("page/routes").text)
    assert "succeeded" in sbridge.run("trace", job.job_id).stdout  # now that the ledger has the job's id
    assert up.terminate() == 0
    assert "a running `sbridge up`" in sbridge.run("send", "{}", code=1).stderr


def test_up_makes_the_entities_of_a_routes_file_which_other_commands_find(sbridge):
    (sbridge.folder / "routes.toml").write_text(ROUTES)
    url = f"http://127.0.0.1:{free_port()}"
    up = sbridge.start("up", "--routes", "routes.toml", QUEUE_URL=url)
    until(lambda: "SERVICEBUS_CONNECTION_STRING=" in up.stdout)
    sbridge.run("send", "--route", "first", "--session-id", "s", '{"kind": "any"}')
    with Client(url) as client:
        until(lambda: len(list(client.jobs())) == 2, "a job from each subscription")
    assert up.terminate() == 0


SLOW = """
import pathlib, time
from bridge import job

@job
def wait_for_a_file():
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    pathlib.Path("ended").touch()
"""


@pytest.mark.parametrize("cause", ["hang-up", "dead bridge"])
def test_up_lets_a_running_job_finish_and_leaves_no_process(sbridge, cause):
    (sbridge.folder / "tasks.py").write_text(SLOW)
    url = f"http://127.0.0.1:{free_port()}"
    up = sbridge.start("up", "--jobs", "tasks.py", QUEUE_URL=url)
    until(lambda: "worker_ready" in up.stderr)
    sbridge.run("send", '{"kind": "wait_for_a_file"}')  # once it runs, the bridge too has started
    until((sbridge.folder / "began").exists)
    children = {pid: Path(f"/proc/{pid}/cmdline") for pid in up.children()}
    [bridge] = [pid for pid, command in children.items() if command.read_text().endswith("\0run\0")]

    if cause == "hang-up":
        up.popen.send_signal(signal.SIGHUP)
    else:
        os.kill(bridge, signal.SIGTERM)
    until(lambda: "worker_stopping" in up.stderr)
    until(
        lambda: not (children[bridge].exists() and children[bridge].read_text()), "the bridge to stop first"
    )
    (sbridge.folder / "go").touch()

    assert up.popen.wait(PATIENCE) == (cause == "dead bridge")
    assert ("`sbridge run` exited with code 0" in up.stderr) == (cause == "dead bridge")
    assert (sbridge.folder / "ended").exists() and "reports_lost" not in up.stderr
    assert not any(map(Path.exists, children.values())) and not (sbridge.folder / UP_FILE).exists()


def test_up_stops_when_nobody_reads_its_log_any_more(sbridge):
    command = [BIN / "sbridge", "up", "--port=0", "--page-port=0", "--bus-port=0"]
    with subprocess.Popen(command, cwd=sbridge.folder, stderr=subprocess.PIPE) as up:
        try:
            assert any(b"worker_ready" in line for line in up.stderr)
            up.stderr.close()
            up.send_signal(signal.SIGINT)
            up.wait(PATIENCE)
        finally:
            up.kill()
    assert not (sbridge.folder / UP_FILE).exists()


def test_up_does_not_start_beside_a_stranger_on_its_port(sbridge):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        assert "--port" in sbridge.run("up", "--port", stranger.getsockname()[1], code=1).stderr
        with pytest.raises(BridgeError, match="--bus-port"), launch(0, None, stranger.getsockname()[1]):
            pass


def test_up_on_a_namespace_refuses_a_bad_route_before_it_starts_anything(sbridge, bus, tmp_path):
    (routes := tmp_path / "bad.toml").write_text('[routes.a]\nqueu = "x"')
    options = ("--port=0", "--page-port=0", f"--routes={routes}")
    up = sbridge.run("up", *options, code=1, SERVICEBUS_CONNECTION_STRING=bus.connection_string)
    [line] = up.stderr.splitlines()
    assert "queu" in line and not up.stdout


def test_a_second_up_finds_another_port_for_its_page():
    with launch(0, None, 0) as first, launch(0, None, 0) as second:
        assert first.page_url != second.page_url
        taken = httpx.URL(first.page_url).port
        with pytest.raises(BridgeError, match="--page-port"), launch(0, None, 0, taken):
            pass


def test_commands_on_the_namespace_of_up_find_its_queue(monkeypatch, bus):
    monkeypatch.setenv("SERVICEBUS_CONNECTION_STRING", bus.connection_string)
    with launch(0, None, None, 0) as system:
        assert with_up_settings({"SERVICEBUS_CONNECTION_STRING": bus.connection_string}) == {
            "SERVICEBUS_CONNECTION_STRING": bus.connection_string,
            "BRIDGE_TARGET_URL": system.settings["BRIDGE_TARGET_URL"],
        }
        assert "BRIDGE_TARGET_URL" not in with_up_settings({"SERVICEBUS_NAMESPACE_FQDN": "other.example"})
        assert "SharedAccessKey" not in UP_FILE.read_text()


def test_up_without_jobs_runs_the_examples_and_takes_any_kind(sbridge):
    url = f"http://127.0.0.1:{free_port()}"
    up = sbridge.start("up", QUEUE_URL=url)
    until(lambda: "Try:" in up.stdout)
    with Client(url) as client:
        assert client.submit("unheard_of").outcome == "created"
        assert client.wait(client.submit("reindex", {"product_id": 7}).job_id).has_concurrency_limit
    assert up.terminate() == 0
