"""Sends messages with the real JavaScript SDK, which npm installs into a cache outside the repository."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import require

_VERSION = "7.9.5"
_PACKAGE = f"@azure/service-bus@{_VERSION}"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"sbridge-js-sdk-{_VERSION}"
_SEND = """
const { ServiceBusClient } = require("@azure/service-bus");
const { connection, messages } = JSON.parse(require("fs").readFileSync(0, "utf8"));
const client = new ServiceBusClient(connection);
client.createSender("requests").sendMessages(messages).then(() => client.close());
"""


def sdk_folder():
    """Installs the SDK on first use. A script that runs in this folder can require it."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", _CACHE]
    with (_CACHE / "installing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests in several processes may get here together
        if not (_CACHE / "node_modules/.package-lock.json").exists():
            subprocess.run([*install, _PACKAGE], stdout=subprocess.DEVNULL, check=True)
    return _CACHE


@pytest.fixture
def send_with_javascript(bus):
    """Takes messages as the SDK does, such as {"body": ..., "applicationProperties": ...}."""
    require("node")
    require("npm")
    folder = sdk_folder()

    def send(*messages):
        given = json.dumps({"connection": bus.connection_string, "messages": messages})
        subprocess.run(["node", "-e", _SEND], input=given, text=True, cwd=folder, check=True)

    return send
