"""The queue, a worker and the bridge as child processes of one command."""

import contextlib
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Self

import httpx

from bridge.errors import BridgeError
from bridge.parent_death import signal_when_parent_dies

EXAMPLE_JOBS = "bridge.demo.jobs"

_START_SECONDS = 60
_STOP_SECONDS = 24


def is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class ChildProcesses:
    """Without `jobs`, the worker runs the example jobs and the queue accepts jobs of any kind."""

    def __init__(
        self,
        port: int,
        jobs: str | None,
        environment: Mapping[str, str],
        *,
        folder: Path | None = None,
        logs: IO[bytes] | None = None,
    ) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._arguments = {
            "queue": [f"--port={port}", f"--jobs={jobs or EXAMPLE_JOBS}", *([] if jobs else ["--any-kind"])],
            "work": [f"--jobs={jobs or EXAMPLE_JOBS}"],
            "run": [],
        }
        self._environment = {**environment, "QUEUE_URL": self.url}
        self._folder, self._logs = folder, logs
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        self._stop(["run", "work"], deadline - 1)  # first, since they finish by calling the queue
        self._stop(["queue"], deadline)

    def start(self) -> None:
        self.start_queue()
        self._start("work")
        self._start("run")

    def start_queue(self) -> None:
        self._start("queue")
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False) as http:
            while time.monotonic() < deadline:
                with contextlib.suppress(httpx.HTTPError):
                    if http.get(f"{self.url}/v1/ready").is_success:
                        return
                self.raise_if_any_exited()
                time.sleep(0.05)
        raise BridgeError(f"the queue was not ready after {_START_SECONDS} s")

    def kill_queue(self) -> None:
        self._stop(["queue"], deadline=0)

    def raise_if_any_exited(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                raise BridgeError(f"`sbridge {name}` exited with code {child.returncode}; its log says why")

    def _start(self, name: str) -> None:
        # A child inherits the blocked signal, so Ctrl-C reaches only this process, which stops them in order.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._children[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", "bridge", name, *self._arguments[name]],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=self._logs,
                stderr=self._logs,
                preexec_fn=lambda: signal_when_parent_dies(signal.SIGTERM),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _stop(self, names: list[str], deadline: float) -> None:
        children = [self._children.pop(name) for name in names if name in self._children]
        for child in children:
            child.terminate()
        for child in children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(0, deadline - time.monotonic()))
            child.kill()
            child.wait()
