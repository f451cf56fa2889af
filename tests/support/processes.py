"""Real `sbridge` processes, each in a process group of its own."""

import contextlib
import errno
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import PATIENCE

BIN = Path(sys.executable).parent
_SETTINGS = ("SERVICEBUS_", "BRIDGE_", "SBRIDGE_", "CELERY_", "QUEUE_", "OPENAPI_", "AZURE_", "OTEL_", "PG")
# Below the ports that the system gives to a connection, or to a server that asks for any.
_PORTS = range(20_000, 32_768)
_claims = []


def free_port():
    """Nothing else takes it, even while its server is down: its UDP twin stays bound, as a claim."""
    while True:
        address = ("127.0.0.1", random.SystemRandom().choice(_PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError as error:
            claim.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _claims.append(claim)
            return address[1]


def missing(program):
    """Skips a test whose server is not installed, except in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def require(program):
    return shutil.which(program) or missing(program)


def is_setting(name):
    return name.startswith(_SETTINGS) or name.lower().endswith("_proxy")


class Process:
    def __init__(self, command, folder, settings, logs, stdin=None):
        inherited = {name: value for name, value in os.environ.items() if not is_setting(name)}
        chosen = {name: str(value) for name, value in settings.items() if value is not None}
        self.command = [str(word) for word in command]
        self._out, self._err, source = (logs.with_suffix(suffix) for suffix in (".out", ".err", ".in"))
        source.write_bytes(stdin or b"")
        with self._out.open("wb") as out, self._err.open("wb") as err, source.open("rb") as given:
            self.popen = subprocess.Popen(
                self.command,
                cwd=folder,
                env=inherited | chosen,
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def code(self):
        """The exit code, once there is one."""
        return self.popen.wait(PATIENCE)

    def children(self):
        found = subprocess.run(["pgrep", "-P", str(self.popen.pid)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]

    def terminate(self):
        """SIGTERM to the first process only, as a container runtime sends it. Gives the exit code."""
        self.popen.terminate()
        return self.code

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        if self.running:
            self.signal_all(signal.SIGKILL)
            self.popen.wait()


class Launcher:
    """Starts commands in one folder. Keywords are settings, on top of `self.settings`; None unsets one."""

    def __init__(self, home):
        self.folder, self._logs = home / "app", home / "logs"
        self.folder.mkdir(parents=True)
        self._logs.mkdir()
        self.settings = {}
        self.processes = []

    def spawn(self, *command, stdin=None, **settings):
        logs = self._logs / str(len(self.processes))
        self.processes.append(Process(command, self.folder, self.settings | settings, logs, stdin))
        return self.processes[-1]

    def start(self, *arguments, **options):
        return self.spawn(BIN / "sbridge", *arguments, **options)

    def run(self, *arguments, code=0, **options):
        """Starts `sbridge`, and waits for this exit code."""
        process = self.start(*arguments, **options)
        assert process.code == code, process.stdout + process.stderr
        return process

    def close(self):
        for process in self.processes:
            process.kill()

    def report(self):
        return "\n".join(f"--- {' '.join(p.command)}\n{p.stderr[-3000:]}" for p in self.processes[-6:])
