"""A child process: it loads the jobs, and runs those that the supervisor sends. It never calls `/v1/work`."""

import fcntl
import gc
import io
import os
import select
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Mapping

from bridge.errors import BridgeError
from bridge.jobs.client import Client
from bridge.jobs.definition import JobDefinition, load_jobs
from bridge.logs import configure_logs
from bridge.worker import messages
from bridge.worker.messages import FromChild, Kind, ToChild, Unpacker, pack
from bridge.worker.reports import Report
from bridge.worker.runner import Runner

# An answer to a ping waits for the interpreter lock several times, each time behind every CPU-bound job.
_SWITCH_INTERVAL = 0.0005
_GATHER_SECONDS = 0.001  # short jobs that were claimed together are then reported together


class _ChildProcess:
    def __init__(
        self, supervisor: socket.socket, definitions: Mapping[str, JobDefinition], threads: int
    ) -> None:
        self._supervisor = supervisor
        self._runner = Runner(definitions, threads, Client(), self._on_end)
        self._sending = threading.Lock()
        self._ended: deque[Report] = deque()
        self._any_ended, self._all_ended = threading.Event(), threading.Event()
        self._started = self._reported = 0
        threading.Thread(target=self._keep_reporting, name="reports", daemon=True).start()

    def serve(self) -> None:
        """Returns when the supervisor closes the socket, if no job is running then."""
        unpacker: Unpacker[ToChild] = Unpacker(ToChild)
        lease_left: float | None = None
        incoming = select.poll()
        incoming.register(self._supervisor, select.POLLIN)
        while True:
            # A frozen supervisor cannot stop a job whose concurrency slot is about to be given away.
            if not incoming.poll(None if lease_left is None else max(lease_left, 0) * 1000):
                self._die_if_busy()
            if not (data := self._supervisor.recv(2**18)):
                return self._die_if_busy()
            for message in unpacker.feed(data):
                match message:
                    case messages.Run(jobs, lease_left):
                        self._started += len(jobs)
                        self._runner.start(message)
                    case messages.Ping(lease_left):
                        self._send(self._runner.loop.probe())
                    case messages.Cancel(ticket):
                        self._runner.loop.cancel(ticket)

    def _on_end(self, report: Report) -> None:
        self._ended.append(report)
        if not self._any_ended.is_set():
            self._any_ended.set()
        if self._reported + len(self._ended) >= self._started:
            self._all_ended.set()

    def _keep_reporting(self) -> None:
        while self._any_ended.wait():
            if self._reported + len(self._ended) < self._started:
                self._all_ended.wait(_GATHER_SECONDS)
            self._all_ended.clear()
            self._any_ended.clear()
            if reports := [self._ended.popleft() for _ in range(len(self._ended))]:
                self._reported += len(reports)
                self._send(messages.Ended(reports))

    def _send(self, message: FromChild) -> None:
        with self._sending:
            self._supervisor.sendall(pack(message))

    def _die_if_busy(self) -> None:
        if self._reported < self._started:
            os.killpg(0, signal.SIGKILL)


def main(jobs: str, threads: int, socket_descriptor: int, lifeline: int) -> None:
    supervisor = socket.socket(fileno=socket_descriptor)
    supervisor.set_inheritable(False)
    _die_with_supervisor(lifeline)
    _leave_signals_to_supervisor()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # or a kill would lose what jobs have printed
    try:
        configure_logs()
        definitions = load_jobs(jobs)
        server = _ChildProcess(supervisor, definitions, threads)
    except BridgeError as error:
        return supervisor.sendall(pack(messages.CannotStart(str(error))))
    gc.freeze()  # spares each collection a walk over everything imported
    kinds = {name: Kind(each.is_async, each.declared, each.needs_queue) for name, each in definitions.items()}
    supervisor.sendall(pack(messages.Ready(kinds)))
    return server.serve()


def _die_with_supervisor(lifeline: int) -> None:
    """Linux then kills this process group when the pipe closes, even while a job holds the interpreter."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _leave_signals_to_supervisor() -> None:
    """A service manager may send SIGTERM to every process at once."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    # multiprocessing ends the processes that it forks for a job with SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
