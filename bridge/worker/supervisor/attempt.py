"""One attempt of a job, as the supervisor follows it from the claim to the report."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from bridge.worker import reports
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report, Ticket
from bridge.worker.timing import Timing

# Attempts share a process only if they have the same placement, and never if that is "alone".
Placement = Literal["shared", "limited", "alone"]
StopCause = Literal["timeout", "lost", "lease_ending", "shutdown"]


class ClaimedJob(Struct):
    """The fields of a `wire.Job` that the supervisor needs. The rest goes to the child unread."""

    job_id: str
    attempt: int
    kind: str
    timeout: float | None
    has_concurrency_limit: bool
    suspect: bool
    has_rate_limit: bool
    crashed: bool = False


@dataclass(eq=False, slots=True)
class Attempt:
    job: ClaimedJob
    ticket: Ticket
    json: bytes
    is_async: bool
    claimed_at: float
    lease_ends: float  # at the earliest, by this machine's clock
    ran: float = 0  # seconds that count toward its timeout
    held_up: float = 0  # seconds that it has lost to other jobs in its process
    stop_cause: StopCause | None = None
    stopped_at: float = 0
    stuck: bool = False  # it was told to stop, and only the end of its process will stop it
    timeout_traceback: str | None = None
    timeout_logged: bool = False
    progress: bytes = b""  # the latest `work.ProgressReport`
    sent_progress: bytes = b""

    @property
    def placement(self) -> Placement:
        """A thread cannot be stopped, so jobs that must be stopped on time get a process to be killed with.

        Jobs with a concurrency limit can share theirs: when the queue is out of reach, they all must stop.
        """
        if self.job.suspect or (self.job.timeout and not self.is_async):
            return "alone"
        return "limited" if self.job.has_concurrency_limit else "shared"

    @property
    def keeps_other_suspects_waiting(self) -> bool:
        """A suspect that has lost its lease twice may kill the whole worker."""
        return self.job.suspect and not self.job.crashed

    def delays_kill(self, now: float, timing: Timing) -> bool:
        """Its process gets a moment to say where the job timed out, and to log that."""
        waiting = self.stop_cause == "timeout" and not self.timeout_logged
        return waiting and now - self.stopped_at < timing.clean_up

    def report_unstarted(self) -> Report:
        """For an attempt that no process was given."""
        return reports.unstarted(self.ticket, JobToRun.read(self.json).started_at)

    def report_on_end(self, outcome: Report, timing: Timing) -> Report:
        """A job that succeeds while it is being stopped has succeeded, unless it has timed out."""
        if self.stop_cause == "timeout":
            outcome = self._timed_out(suspect=self.stuck and self.is_async)
        elif self.stop_cause and not outcome.ok:
            outcome = reports.release(self.ticket)
        elif outcome.is_timeout and self.held_up >= timing.stall_notice:
            outcome = reports.crash(
                self.ticket, "its process was held up by another job, and a timeout ran out"
            )
        outcome.progress = self.progress
        return outcome

    def report_on_death(self, ending: str) -> Report:
        """For an attempt whose process has ended before it did."""
        if self.stop_cause == "timeout":
            report = self._timed_out(suspect=self.is_async)
        elif self.stop_cause:
            report = reports.release(self.ticket)
        else:
            report = reports.crash(self.ticket, f"its process {ending}")
        report.progress = self.progress
        return report

    def _timed_out(self, *, suspect: bool) -> Report:
        text = reports.timeout_text(self.job.timeout or 0)
        return reports.failure(self.ticket, text, traceback=self.timeout_traceback, suspect=suspect)
