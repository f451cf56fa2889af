"""The queue, a worker, the bridge and the page, or only some of them, as child processes of one command."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Self

import httpx

from bridge.errors import BridgeError
from bridge.parent_death import signal_when_parent_dies

EXAMPLE_JOBS = "bridge.demo.jobs"

_START_SECONDS = 60
_STOP_SECONDS = 24
_CALLERS = ("run", "work", "web")  # of the queue


def is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def every_part(port: int, jobs: str | None) -> tuple[str, dict[str, list[str]]]:
    """The queue's URL, and each command's options. Without `jobs`, the examples run and any kind is taken."""
    return f"http://127.0.0.1:{port}", {
        "queue": [f"--port={port}", f"--jobs={jobs or EXAMPLE_JOBS}", *([] if jobs else ["--any-kind"])],
        "work": [f"--jobs={jobs or EXAMPLE_JOBS}"],
        "run": [],
    }


class ChildProcesses:
    """`arguments` has the options of each `sbridge` command to run. `url` is the queue's."""

    def __init__(
        self,
        url: str,
        arguments: Mapping[str, list[str]],
        environment: Mapping[str, str],
        *,
        folder: Path | None = None,
        logs: IO[bytes] | None = None,
    ) -> None:
        self.url, self._arguments = url, arguments
        self.environment = {**environment, "QUEUE_URL": url}
        self._folder, self._logs = folder, logs
        self._page: tuple[socket.socket, Mapping[str, str]] | None = None
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._deadline = 0.0  # for them all, once they have begun to stop

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.begin_to_stop()
        self._wait(_CALLERS, self._deadline - 1)
        self.stop("queue", deadline=self._deadline)

    def begin_to_stop(self) -> None:
        """Returns at once. The queue stays up, since the others finish by calling it."""
        if not self._deadline:
            self._deadline = time.monotonic() + _STOP_SECONDS
            self._terminate(_CALLERS)

    def add_page(self, listener: socket.socket, settings: Mapping[str, str]) -> None:
        """`sbridge web` is started, and handed the listener, for its first visitor."""
        self._page = listener, settings

    def start(self, *, but: str | None = None) -> None:
        """Starts those that are not started yet."""
        for name in self._arguments:
            if name in self._children or name == but:
                continue
            if name == "queue":
                self.start_queue()
            else:
                self._start(name, self._arguments[name])

    def stop(self, *names: str, deadline: float | None = None) -> None:
        self._terminate(names)
        self._wait(names, deadline or time.monotonic() + _STOP_SECONDS)

    def start_queue(self) -> None:
        self._start("queue", self._arguments["queue"])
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
        self._wait(["queue"], deadline=0)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """If a process exits before `begin_to_stop`, this one gets SIGTERM, and the block then raises why."""

        def watch() -> None:
            try:
                while not self._deadline:
                    self.raise_if_any_exited()
                    self.await_a_visitor(seconds=0.2)
            except Exception:
                os.kill(os.getpid(), signal.SIGTERM)
                raise

        with ThreadPoolExecutor(1, "watcher") as thread:
            watched = thread.submit(watch)
            try:
                yield
            finally:
                self.begin_to_stop()
                watched.result()

    def await_a_visitor(self, seconds: float) -> None:
        """Waits that long, unless the page's first visitor comes, for whom it starts the page."""
        unserved = [self._page[0]] if self._page and "web" not in self._children else []
        if select.select(unserved, [], [], seconds)[0] and self._page:
            listener, settings = self._page
            self._start("web", [f"--listener={listener.fileno()}"], settings, [listener.fileno()])

    def raise_if_any_exited(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                raise BridgeError(f"`sbridge {name}` exited with code {child.returncode}; its log says why")

    def _start(
        self, name: str, options: list[str], settings: Mapping[str, str] = {}, files: Sequence[int] = ()
    ) -> None:
        # A child inherits the blocked signal, so Ctrl-C reaches only this process, which stops them in order.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._children[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", "bridge", name, *options],
                cwd=self._folder,
                env={**self.environment, **settings},
                pass_fds=files,
                stdin=subprocess.DEVNULL,
                stdout=self._logs,
                stderr=self._logs,
                preexec_fn=lambda: signal_when_parent_dies(signal.SIGTERM),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _terminate(self, names: Iterable[str]) -> None:
        for child in filter(None, map(self._children.get, names)):
            child.terminate()

    def _wait(self, names: Iterable[str], deadline: float) -> None:
        """Kills those that have not exited by the deadline."""
        children = {name: self._children[name] for name in names if name in self._children}
        for name, child in children.items():
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(0, deadline - time.monotonic()))
            child.kill()
            child.wait()
            del self._children[name]  # only now, so that Ctrl-C during a reload still waits for it
