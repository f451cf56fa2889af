"""`sbridge queue` as a process."""

import asyncio
import json
import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from bridge.errors import BridgeError
from bridge.queue.domain.validation import Definitions
from bridge.queue.server import serving
from bridge.queue.settings import QueueSettings
from bridge.web.queue.routes import router as page
from tests.support.waiting import PATIENCE, until


def address(process):
    line = until(
        lambda: process.stderr.endswith("\n") and process.stderr.splitlines()[0], lambda: process.stderr
    )
    return json.loads(line)["url"]


def test_it_survives_a_kill_and_ends_long_polls_on_sigterm(sbridge):
    def post(path, **body):
        return httpx.post(url + path, json=body, timeout=PATIENCE, trust_env=False).json()

    first = sbridge.start("queue", "--port", 0)
    url = address(first)
    job_id = post("/v1/jobs", kind="task", args={"card": "hush"})["job_id"]
    first.kill()
    assert (sbridge.folder / ".sbridge/queue.db").exists()

    second = sbridge.start("queue", "--port", 0)
    url = address(second)
    [job] = post("/v1/work", worker="test", claim=1)["jobs"]
    with ThreadPoolExecutor() as pool:
        finished = [{"job_id": job_id, "attempt": job["attempt"], "ok": True}]
        poll = pool.submit(post, "/v1/work", worker="test", finished=finished, claim=1, wait=30)
        until(lambda: post("/v1/jobs/statuses", job_ids=[job_id])["jobs"][0]["status"] == "succeeded")
        assert second.terminate() == 0
        assert poll.result() == {"jobs": [], "lost": []}
    assert "hush" not in first.stderr + second.stderr


def test_sigterm_ends_the_wait_for_a_database(sbridge):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:s3cret@127.0.0.1:{closed.getsockname()[1]}/jobs"
        process = sbridge.start("queue", "--port", 0, QUEUE_DATABASE_URL=url)
        until(lambda: "database_unavailable" in process.stderr, lambda: process.stderr)
        assert process.terminate() == 0
    assert "s3cret" not in process.stderr and "Traceback" not in process.stderr


WITHOUT_PSYCOPG = "import sys; sys.modules['psycopg'] = None; from bridge.__main__ import main; main()"


def test_only_a_postgresql_url_needs_psycopg(sbridge):
    command = (sys.executable, "-c", WITHOUT_PSYCOPG, "queue", "--port", "0")
    assert httpx.get(
        f"{address(sbridge.spawn(*command))}/v1/ready", timeout=PATIENCE, trust_env=False
    ).is_success
    refused = sbridge.spawn(*command, QUEUE_DATABASE_URL="postgresql://me@127.0.0.1/jobs")
    assert refused.code == 1
    [line] = refused.stderr.splitlines()
    assert "pip install '.[postgres]'" in line


def test_a_port_in_use_is_one_line(sbridge):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = sbridge.run("queue", "--port", taken.getsockname()[1], code=1)
    [line] = process.stderr.splitlines()
    assert "in use" in line and "--port" in line


def test_a_public_address_needs_tokens():
    # The port is taken, so not even a faulty build listens beyond loopback.
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(BridgeError, match="QUEUE_ADMIN_TOKENS"),
    ):
        asyncio.run(
            serving(
                QueueSettings.load(), "0.0.0.0", taken.getsockname()[1], Definitions({}, True), page
            ).__aenter__()
        )


def test_an_image_can_insist_on_a_chosen_database():
    with pytest.raises(BridgeError, match="set QUEUE_DATABASE_URL"):
        QueueSettings.load(QUEUE_REQUIRE_DATABASE_URL="true", QUEUE_DATABASE_URL="")
    assert QueueSettings.load(
        QUEUE_REQUIRE_DATABASE_URL="true", QUEUE_DATABASE_URL="sqlite:////data/queue.db"
    )


def test_a_server_that_cannot_meet_the_urls_options_is_no_outage(start, postgres):
    with pytest.raises(BridgeError, match=r"QUEUE_DATABASE_URL.*SSL"):
        start(f"{postgres.url()}?sslmode=require")


def test_a_token_that_no_header_can_carry_stops_the_start():
    with pytest.raises(BridgeError, match=r"^QUEUE_ADMIN_TOKENS: .*commas"):
        QueueSettings.load(QUEUE_ADMIN_TOKENS="one\ntwo")


def test_a_queue_whose_folder_is_deleted_is_not_ready_and_takes_no_job(start, tmp_path):
    queue = start(f"sqlite:///{tmp_path}/data/queue.db")
    queue.add()
    shutil.rmtree(tmp_path / "data")
    assert queue.expect(503, "GET", "/v1/ready") == queue.submit(code=503)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("left_by_a_crash", [False, True])
def test_only_the_owner_can_read_the_files(start, tmp_path, request, left_by_a_crash):
    usual = os.umask(0)
    request.addfinalizer(lambda: os.umask(usual))
    if left_by_a_crash:
        start(f"sqlite:///{tmp_path}/old/queue.db").add()
        shutil.copytree(tmp_path / "old", tmp_path / "data", copy_function=shutil.copyfile)
    start(f"sqlite:///{tmp_path}/data/queue.db").add()
    modes = {file.name: file.stat().st_mode & 0o777 for file in (tmp_path / "data").iterdir()}
    assert modes == {f"queue.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm", ".lock")}
