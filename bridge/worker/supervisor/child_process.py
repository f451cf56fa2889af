"""A child process as the supervisor sees it: it is started, given jobs and checked on every tick."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable

import structlog

from bridge.processes.launcher import Launcher, Process
from bridge.worker import child_protocol
from bridge.worker.child_protocol import FromChild, Kind, ToChild, Unpacker
from bridge.worker.execution.attempt_spans import AttemptSpans
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report
from bridge.worker.supervisor.asks import Answers, Ask, Asks
from bridge.worker.supervisor.attempt import Attempt, StopCause
from bridge.worker.supervisor.watchdog import Watchdog
from bridge.worker.timing import Timing

log = structlog.get_logger()

_STOP_EVENTS = {"timeout": "job_timed_out", "lost": "job_lost", "lease_ending": "job_cut_off"}
_LOST_SPAN_ENDINGS: dict[StopCause | None, tuple[str, str | None]] = {
    None: ("crashed", "ProcessDied"),
    "timeout": ("failed", "TimeoutError"),
}


class Child(asyncio.Protocol):
    """`on_change` is called with the reports of the attempts that have ended."""

    def __init__(
        self,
        timing: Timing,
        asks: Asks,
        on_ready: Callable[["Child"], None],
        on_change: Callable[[list[Report]], None],
    ) -> None:
        self._timing, self._asks, self._on_ready, self._on_change = timing, asks, on_ready, on_change
        self._watchdog, self._spans = Watchdog(timing), AttemptSpans()
        self.attempts = self._watchdog.attempts
        self.kinds: dict[str, Kind] | None = None  # once it has loaded the module and run the startup hooks
        self.start_error: str | None = None
        self.takes_jobs = False
        self.idle_since = time.monotonic()
        self.jobs_given, self.peak_mb, self.retired = 0, 0.0, False
        self._process: Process | None = None
        self._transport: asyncio.WriteTransport | None = None
        self._unpacker: Unpacker[FromChild] = Unpacker(FromChild)
        self._closed = asyncio.Event()
        self._leaving = False
        self._killed_because: str | None = None
        self._stall_logged = False

    @property
    def is_starting(self) -> bool:
        return self.kinds is None and not self._leaving

    @property
    def _pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def live(self, launcher: Launcher) -> None:
        """Returns once the process is gone. Its attempts are reported only then, so none overlaps a retry."""
        loop = asyncio.get_running_loop()
        async with launcher.launch() as process:
            self._process = process
            self._transport, _ = await loop.create_unix_connection(lambda: self, sock=process.socket)
            if self._leaving:
                self.kill("the worker is stopping")
            code = await process.wait()
            expected, self.takes_jobs = self._leaving, False
            if self.attempts:
                self.kill(self._killed_because)
            self._leaving, self._process = True, None
            with contextlib.suppress(TimeoutError):  # a fork that left the group may hold the socket open
                await asyncio.wait_for(self._closed.wait(), self._timing.clean_up)
            self._transport.close()
        self._report_exit(process.pid, code, expected=expected)

    def run(self, attempts: list[Attempt]) -> None:
        """They are in `attempts` already. A rate limit counts a start at the claim, so it cannot be late."""
        patience = self._timing.prompt_start
        jobs = [
            (each.json, each.claimed_at + patience if each.job.has_rate_limit else None) for each in attempts
        ]
        self._send(child_protocol.Run(jobs, self._watchdog.gone_by))

    def stop(self, attempt: Attempt, cause: StopCause, now: float) -> None:
        if attempt.stop_cause:
            return
        attempt.stop_cause, attempt.stopped_at = cause, now
        self._send(child_protocol.Cancel(attempt.ticket, attempt.job.timeout if cause == "timeout" else None))
        if event := _STOP_EVENTS.get(cause):
            log.warning(event, kind=attempt.job.kind, **attempt.ticket._asdict())

    def check(self, seconds: float, now: float) -> None:
        """`seconds` have passed since the last check."""
        watchdog = self._watchdog
        if self.kinds is None or self._leaving:
            return
        for attempt, cause in list(watchdog.due_to_stop(now)):
            self.stop(attempt, cause, now)
        watchdog.pass_time(seconds, now)
        if (kill_at := watchdog.kill_at) is not None and now >= kill_at:
            for attempt in self.attempts.values():
                self.stop(attempt, "lease_ending", now)
            self.kill("the queue was out of reach")
        elif reason := watchdog.reason_to_kill():
            self.takes_jobs = False
            if not any(each.delays_kill(now, self._timing) for each in self.attempts.values()):
                self.kill(reason)
        else:
            stalled = watchdog.stalled_for >= self._timing.stall_notice
            stuck = any(each.stuck for each in self.attempts.values())
            self.takes_jobs = not (stalled or stuck or self.retired)
            if stalled and not self._stall_logged:
                self._log_stall()
            self._stall_logged = stalled
            if watchdog.silent_for is None and (self.attempts or watchdog.blocked_for is not None):
                watchdog.silent_for = 0
                self._send(child_protocol.Ping(watchdog.gone_by))

    def dismiss(self) -> None:
        """An idle process runs its shutdown hooks and its `atexit` handlers, if it does so in time."""
        if self.attempts or self.kinds is None or self._transport is None:
            self.kill("the worker is stopping")
        elif not self._leaving:
            self._leaving, self.takes_jobs = True, False
            if not self._transport.is_closing():
                self._transport.write_eof()
            asyncio.get_running_loop().call_later(self._timing.shutdown, self.kill, "it did not exit")

    def retire(self, reason: str) -> None:
        """It gets no more jobs, and is dismissed when those that it has are done."""
        if not self.retired:
            log.info("process_retired", pid=self._pid, reason=reason)
        self.retired, self.takes_jobs = True, False

    def reject(self, cause: str) -> None:
        """Dismisses a process that cannot serve this worker."""
        self.start_error = cause
        self.dismiss()

    def kill(self, reason: str | None) -> None:
        self._leaving, self.takes_jobs = True, False
        self._killed_because = self._killed_because or reason
        if self._process:
            self._process.kill()

    def data_received(self, data: bytes) -> None:
        for message in self._unpacker.feed(data):
            match message:
                case child_protocol.Ended(reports, peak_mb):
                    self.idle_since, self.peak_mb = time.monotonic(), peak_mb
                    ended = [(self.attempts.pop(report.ticket), report) for report in reports]
                    self._on_change([each.report_on_end(report, self._timing) for each, report in ended])
                case child_protocol.Asked(number, json):
                    self._asks.add(Ask(number, json, self._answer))
                case child_protocol.Progressed(entries):
                    for ticket, progress in entries:
                        if ticket in self.attempts:  # a thread that a job left behind can still report
                            self.attempts[ticket].progress = progress
                case child_protocol.Located(ticket, traceback) if ticket in self.attempts:
                    self.attempts[ticket].timeout_traceback = traceback
                case child_protocol.Logged(ticket) if ticket in self.attempts:
                    self.attempts[ticket].timeout_logged = True
                case child_protocol.Pong():
                    self._watchdog.hear(message)
                case child_protocol.Ready(kinds):
                    self.kinds, self.takes_jobs = kinds, not self._leaving
                    self.idle_since = time.monotonic()
                    self._on_ready(self)
                case child_protocol.CannotStart(cause):
                    self.start_error = cause

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()
        if self._process and (self._leaving or self.start_error):  # a user's thread can hold up the exit
            asyncio.get_running_loop().call_later(self._timing.clean_up, self.kill, "it did not exit")

    def _answer(self, answers: Answers) -> None:
        if not self._leaving:  # its end of the socket may be shut
            self._send(child_protocol.Answered(answers))

    def _send(self, message: ToChild) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(child_protocol.pack(message))

    def _log_stall(self) -> None:
        if self._watchdog.on_the_loop in self.attempts:
            blocker = self.attempts[self._watchdog.on_the_loop]
            log.warning("event_loop_blocked", kind=blocker.job.kind, **blocker.ticket._asdict())
        else:
            log.warning("process_stalled", pid=self._pid, jobs=self._job_ids())

    def _report_exit(self, pid: int, code: int, *, expected: bool) -> None:
        ending = (
            f"exited with code {code}" if code >= 0 else f"got signal {-code} ({signal.strsignal(-code)})"
        )
        if self.kinds is None and not expected:
            self.start_error = self.start_error or f"the process {ending} while it started"
        elif not expected:
            log.error("worker_died", pid=pid, code=code, jobs=self._job_ids())
        elif self.attempts:
            ending = f"was killed, because {self._killed_because}"
            log.warning("process_killed", pid=pid, reason=self._killed_because, jobs=self._job_ids())
        if self._spans.tracer:
            self._add_lost_spans()
        reports = [each.report_on_death(ending) for each in self.attempts.values()]
        self.attempts.clear()
        self._on_change(reports)

    def _add_lost_spans(self) -> None:
        for attempt in self.attempts.values():
            if not attempt.timeout_traceback:  # the process ended the span before it sent that
                ending = _LOST_SPAN_ENDINGS.get(attempt.stop_cause, ("stopped", None))
                seconds = time.monotonic() - attempt.claimed_at
                self._spans.add_lost(JobToRun.read(attempt.json), seconds, *ending)

    def _job_ids(self) -> list[str]:
        return [ticket.job_id for ticket in self.attempts]
