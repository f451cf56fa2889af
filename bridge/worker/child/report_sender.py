"""What a child process tells the supervisor. Reports and progress are gathered, and no job waits for them."""

import itertools
import resource
import socket
import sys
import threading
from collections import deque
from concurrent.futures import Future

from bridge.worker import child_protocol, reports
from bridge.worker.child_protocol import FromChild, pack
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report, Ticket

_GATHER_SECONDS = 0.001  # short jobs that were claimed together are then reported together


class SupervisorSender:
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._sending = threading.RLock()
        self._ended: deque[Report] = deque()
        self._progress: dict[Ticket, tuple[float, str | None]] = {}
        self._asks: dict[int, Future[bytes]] = {}
        self._ask_numbers = itertools.count()
        self._any_ended, self._enough_ended = threading.Event(), threading.Event()
        self._started = self._reported = self._latest_claim = 0
        threading.Thread(target=self._keep_reporting, name="reports", daemon=True).start()

    @property
    def awaits_reports(self) -> bool:
        return self._reported < self._started

    def expect_reports(self, count: int) -> None:
        self._started, self._latest_claim = self._started + count, count

    def send(self, message: FromChild) -> None:
        with self._sending:
            self._supervisor.sendall(pack(message))

    def ask(self, json: bytes) -> Future[bytes]:
        answer = self._asks[number := next(self._ask_numbers)] = Future[bytes]()
        answer.set_running_or_notify_cancel()  # a task that is cancelled must not cancel it for others
        self.send(child_protocol.Asked(number, json))
        return answer

    def answer(self, answers: list[tuple[int, bytes]]) -> None:
        for number, json in answers:
            self._asks.pop(number).set_result(json)

    def add_report(self, report: Report) -> None:
        self._ended.append(report)
        if not self._any_ended.is_set():
            self._any_ended.set()
        if self._has_enough():
            self._enough_ended.set()

    def set_progress(self, job: JobToRun, fraction: float, note: str | None) -> None:
        """It is sent with the answer to the next ping, or ahead of the next report."""
        self._progress[job.ticket] = fraction, note

    def send_progress(self) -> None:
        with self._sending:  # or an older value could overtake a newer one, or arrive after the report
            if tickets := list(self._progress):
                latest = [(each, reports.progress(each, *self._progress.pop(each))) for each in tickets]
                self.send(child_protocol.Progressed(latest))

    def _has_enough(self) -> bool:
        """If one claim's jobs waited for the next claim's, their calls would keep meeting at the queue."""
        ended = len(self._ended)
        return ended >= self._latest_claim or self._reported + ended >= self._started

    def _keep_reporting(self) -> None:
        while self._any_ended.wait():
            if not self._has_enough():
                self._enough_ended.wait(_GATHER_SECONDS)
            self._enough_ended.clear()
            self._any_ended.clear()
            if ended := [self._ended.popleft() for _ in range(len(self._ended))]:
                self._reported += len(ended)
                self.send_progress()
                self.send(child_protocol.Ended(ended, _peak_mb()))


def _peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
