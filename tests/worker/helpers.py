import contextlib
import json
import socket
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

import pytest

from bridge.worker.supervisor.process_pool import PoolOptions
from bridge.worker.timing import Timing
from tests.support.queue import Clock
from tests.support.waiting import until
from tests.worker.forked_worker import ForkedWorker

JOBS = Path(__file__).with_name("jobs.py")
ONE = {"limit": 1, "group": "one"}
# No deadline passes on a slow machine, so a test shortens only those that it waits for.
PATIENT = {"lease": 600, "clean_up": 100, "stall_notice": 100, "grace": 100, "last_reports": 100}
PATIENT |= {"slow_start": 100, "sign_off": 100}
PROMPT = {"longest_poll": 0.25, "longest_renewal": 0.2, "retry_pause": 0.1, "restart_after_bad_start": 0.2}

# The queue's time then passes only with `advance`, so even a short lease lapses only when the test says so.
stopped_clock = pytest.mark.parametrize("clock", [pytest.param(Clock(), id="stopped_clock")])


def start_worker(launcher, url, jobs=JOBS, processes=1, concurrency=16, limits=(), **timing):
    """Starts a real worker. Other keywords change its `Timing`."""
    options = PoolOptions(str(jobs), processes, concurrency, **dict(limits))
    return ForkedWorker(launcher, url, options, Timing(**PATIENT | PROMPT | timing))


def whole_lines(text):
    """The JSON lines of a file that is still being written."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def logged(worker, event):
    return [line for line in whole_lines(worker.stderr) if line["event"] == event]


class Note(NamedTuple):
    job_id: str
    attempt: int
    pid: int
    at: float


class Trail:
    """The notes that jobs have written, and the files that they wait for."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "trail").touch()

    def __call__(self, word, *job_ids):
        rows = (line.split() for line in (self.folder / "trail").read_text().splitlines())
        notes = [Note(row[1], int(row[2]), int(row[3]), float(row[4])) for row in rows if row[0] == word]
        return [note for note in notes if not job_ids or note.job_id in job_ids]

    def started(self, *job_ids):
        until(lambda: all(self("start", each) for each in job_ids), "the jobs to start")

    def attempts(self, *job_ids):
        """For each job, how often it has started."""
        return [len(self("start", each)) for each in job_ids]

    def open(self, name="gate"):
        (self.folder / name).touch()


class Cable:
    """A way to the queue that can go silent."""

    def __init__(self, url):
        self._port, self._listener = int(url.rpartition(":")[2]), socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connected = True
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.connected:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def reaches(queue, job_id, status):
    until(lambda: queue.status(job_id) == status, lambda: f"{status}, but the job is {queue.job(job_id)}")
    return queue.job(job_id)


def all_succeed(queue, job_ids):
    return [reaches(queue, each, "succeeded") for each in job_ids]


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
