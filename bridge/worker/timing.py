"""The worker's timings, in seconds. Those that must fit into a lease are derived from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    lease: float = 60
    longest_poll: float = 1
    longest_renewal: float = 2
    retry_pause: float = 0.5  # at most, after a call to the queue has failed
    clean_up: float = 2  # for an async job to stop, and for a process to log a timeout or to exit
    stall_notice: float = 1  # a process that is stalled for this long is logged, and given no more jobs
    stall_limit: float = 60  # or the lease, if that is longer; the process is then killed
    prompt_start: float = 0.2  # a job with a rate limit that cannot start this soon is claimed again
    surplus_idle: float = 600  # until a process beyond `--processes` exits
    slow_start: float = 5  # beyond twice the first process's start; a later one is then killed
    restart_after_bad_start: float = 5
    grace: float = 17  # for running jobs, after SIGTERM
    last_reports: float = 3
    sign_off: float = 1

    @property
    def shutdown(self) -> float:
        """From SIGTERM until every process is killed. Shutdown hooks get what the jobs leave of it."""
        return self.grace + self.clean_up + self.last_reports

    @property
    def tick(self) -> float:
        """Between two checks of the running jobs."""
        return min(self.lease / 40, 0.1)

    @property
    def poll(self) -> float:
        """Short, because a lease is counted from the moment at which its claim was sent."""
        return min(self.lease / 4, self.longest_poll)

    @property
    def renewal(self) -> float:
        """A renewal is also how a cancel is noticed."""
        return min(self.lease / 5, self.longest_renewal)

    @property
    def renewal_timeout(self) -> float:
        """A connection that hangs must not use up the lease."""
        return max(self.lease / 3, 1)

    @property
    def lease_margin(self) -> float:
        """A job with a concurrency limit is stopped two margins before its lease ends, and killed at one."""
        return min(self.lease / 10, self.clean_up)
