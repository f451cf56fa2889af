"""The exceptions with which a job steers its retries, and leaves its worker."""

from datetime import timedelta
from decimal import Decimal
from numbers import Real

from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.wire import Job


class PermanentError(Exception):
    """Raise it from a job to fail at once, with no further attempts."""


class RetryLater(Exception):
    """Raise it from a job to run that job again after `seconds`. It does not count as a failure."""

    def __init__(self, seconds: float | timedelta) -> None:
        self.seconds = seconds_of(seconds, "RetryLater")
        super().__init__(self.seconds)


class JobFailed(PermanentError):
    """`result_of` raises it if the child has failed, or was cancelled or discarded. `job` is that child."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        ending = f"failed: {job.error}" if job.status == "failed" else f"was {job.status}"
        return f"the job {job.kind} {ending}"


class Waiting(BaseException):
    """Takes a job off its worker until a wait is over. Let it pass: it is no error."""


def seconds_of(time: object, taker: str) -> float:
    given = time.total_seconds() if isinstance(time, timedelta) else time
    seconds = number_of(given, f"{taker} takes a number of seconds or a timedelta")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{taker} takes a wait from 0 seconds to 100 years, not {seconds:g} s")
    return seconds


def number_of(value: object, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | Real | Decimal):
        raise TypeError(f"{expected}, not {type(value).__name__}")
    return float(value)
