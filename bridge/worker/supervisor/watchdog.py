"""Decides, with no I/O, which attempts of a child process must stop, and when it must be killed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bridge.worker.child_protocol import Pong
from bridge.worker.reports import Ticket
from bridge.worker.supervisor.attempt import Attempt, StopCause
from bridge.worker.timing import Timing


@dataclass(eq=False)
class Watchdog:
    """A process is *stalled* while one job holds its interpreter lock, or blocks its event loop."""

    timing: Timing
    attempts: dict[Ticket, Attempt] = field(default_factory=dict)
    silent_for: float | None = None  # since the ping that it has not answered
    blocked_for: float | None = None  # since the job that is `on_the_loop` began to block it
    on_the_loop: Ticket | None = None

    @property
    def stalled_for(self) -> float:
        return max(self.silent_for or 0, self.blocked_for or 0)

    def hear(self, pong: Pong) -> None:
        if not pong.loop_blocked:
            self.blocked_for = None
        elif self.blocked_for is None or pong.on_the_loop != self.on_the_loop:
            self.blocked_for = 0
        self.silent_for, self.on_the_loop = None, pong.on_the_loop

    def pass_time(self, seconds: float, now: float) -> None:
        """Time that an attempt loses to another's stall does not count toward its timeout."""
        if self.silent_for is not None:
            self.silent_for += seconds
        if self.blocked_for is not None:
            self.blocked_for += seconds
        loop_is_taken = self.on_the_loop in self.attempts  # the last answer may name a job that has ended
        for attempt in self.attempts.values():
            # Many short blocks never add up to a stall, but each ping shows whose task has the loop.
            # That time is credited only up to `stall_limit`, or a busy loop would suspend timeouts for good.
            sampled = attempt.is_async and loop_is_taken and self.on_the_loop != attempt.ticket
            if self._is_held_up(attempt) or (sampled and attempt.held_up < self.timing.stall_limit):
                attempt.held_up += seconds
            else:
                attempt.ran += seconds
            if attempt.stop_cause:
                # A plain job that is told to stop may yet ask, but one that has timed out has had its time.
                overran = attempt.stop_cause == "timeout" and not attempt.is_async
                attempt.stuck = overran or now - attempt.stopped_at >= self.timing.clean_up

    def due_to_stop(self, now: float) -> Iterator[tuple[Attempt, StopCause]]:
        for attempt in self.attempts.values():
            if attempt.job.timeout and attempt.ran >= attempt.job.timeout:
                yield attempt, "timeout"
            elif is_losing_its_lease(attempt, now, self.timing):
                yield attempt, "lease_ending"

    @property
    def kill_at(self) -> float | None:
        """When the process is killed, because a job with a concurrency limit is about to lose its lease."""
        limited = (each for each in self.attempts.values() if each.job.has_concurrency_limit)
        return min((each.lease_ends - self.timing.lease_margin for each in limited), default=None)

    @property
    def gone_by(self) -> float | None:
        """When the process kills itself, in case the supervisor is frozen."""
        return None if (kill_at := self.kill_at) is None else kill_at + self.timing.lease_margin / 2

    def reason_to_kill(self) -> str | None:
        """Killing restarts the process's other jobs, so it waits for them for as long as they can go on."""
        others = [each for each in self.attempts.values() if not each.stuck]
        if self.attempts and not others:
            return "its jobs cannot be stopped in any other way"
        if not any(map(self._is_held_up, others)):
            return None
        if self.stalled_for > max(self.timing.stall_limit, self.timing.lease):
            return f"a job held the others up for {self.stalled_for:.0f} s"
        if any(map(self._may_be_stalling_past_its_end, self.attempts.values())):
            return "a job that had to stop was holding the others up"
        return None

    def _is_held_up(self, attempt: Attempt) -> bool:
        behind_blocker = (
            attempt.is_async and self.blocked_for is not None and self.on_the_loop != attempt.ticket
        )
        return len(self.attempts) > 1 and (self.silent_for is not None or behind_blocker)

    def _may_be_stalling_past_its_end(self, attempt: Attempt) -> bool:
        if attempt.ticket == self.on_the_loop and self.blocked_for is not None and attempt.stuck:
            return True
        # A silent process cannot say which of its jobs holds the interpreter.
        overdue = (self.silent_for or 0) - self.timing.clean_up
        timeout = attempt.job.timeout
        return overdue > 0 and (attempt.stuck or (timeout is not None and attempt.ran + overdue > timeout))


def is_losing_its_lease(attempt: Attempt, now: float, timing: Timing) -> bool:
    """After a lapse the queue gives the job's concurrency slot away, so the job must be over by then."""
    return attempt.job.has_concurrency_limit and attempt.lease_ends - now <= 2 * timing.lease_margin
