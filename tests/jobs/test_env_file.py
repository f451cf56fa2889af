"""`.env` acts as the environment."""

import os
import sys
from pathlib import Path

import pytest

from bridge.jobs.client.connection import QueueConnection
from bridge.settings import SettingsError

SHOW = "import os; print(*map(os.environ.get, ['SHOP', 'REAL', 'https_proxy', 'BOTH']))"


@pytest.mark.parametrize("under", ["sbridge", "celery"])
def test_its_variables_reach_the_process_and_real_ones_win(sbridge, under):
    lines = ["export SHOP='north side'", "REAL=file", "https_proxy=http://127.0.0.1:1", "BOTH=${REAL}/x"]
    (sbridge.folder / ".env").write_text("\n".join(lines))
    (sbridge.folder / "show.py").write_text(SHOW)
    real = {"REAL": "real", "HTTPS_PROXY": "http://127.0.0.1:2"}
    if under == "sbridge":
        process = sbridge.run("queue", "--jobs", "show.py", code=1, **real)
    else:
        process = sbridge.spawn(sys.executable, "-c", "from bridge_tasks import app; import show", **real)
        assert process.code == 0
    assert process.stdout == "north side real None real/x\n"


def test_a_client_reads_it_and_leaves_the_programs_environment_alone(monkeypatch):
    Path(".env").write_text(
        "# the queue\n\nqueue_url=http://127.0.0.1:9\nQUEUE_TOKEN=file\nNOTE='a\nb'\nEMPTY="
    )
    monkeypatch.setenv("QUEUE_TOKEN", "real")
    connection = QueueConnection.load()
    assert (connection.url.port, connection.token.get_secret_value()) == (9, "real")
    assert not {"QUEUE_URL", "queue_url", "NOTE"} & os.environ.keys()
    assert QueueConnection.load(QUEUE_URL="http://127.0.0.1:7").url.port == 7


def test_a_folder_of_that_name_is_no_env_file():
    Path(".env").mkdir()
    assert QueueConnection.load().url.port == 8080


@pytest.mark.parametrize(
    "line",
    [
        "QUEUE_TOKEN=s3cret\r\n".encode("utf-16-le"),
        "QUEUE_TOKEN=s3cret\r\n".encode("utf-16"),
        "QUEUE_TOKEN=s3creté".encode("cp1252"),
        b'$env:QUEUE_TOKEN = "s3cret"',
        b"set QUEUE_TOKEN=s3cret",
        b"QUEUE_TOKEN: s3cret",
        b"s3cret",
        b'QUEUE_TOKEN="s3cret\nOTHER="x"',
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_not_shown(line):
    Path(".env").write_bytes(b"A=1\r\n\r\n" + line)
    with pytest.raises(SettingsError, match=r"^\.env line 3 ") as raised:
        QueueConnection.load()
    assert "s3cret" not in str(raised.value)
