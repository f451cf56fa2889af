"""How long the queue service waits for things. Only tests choose other values."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bridge.serving.connections import STALL_SECONDS


@dataclass(frozen=True)
class Timings:
    """Durations are seconds."""

    poll_every: float = 1.5  # a long poll claims this often by itself, in case a wake-up was lost
    database_patience: float = 20  # before a database that hangs counts as an outage
    listener_patience: float = 5  # the same for the connection on which other services are heard
    outage_over: float = 15  # without a failure, before the log says so
    check: float = 5  # for the user's validators and key functions, on one call
    stall: float = STALL_SECONDS
    monotonic: Callable[[], float] = time.monotonic  # by which faults age and steps of the clock are noticed


USUAL_TIMINGS = Timings()
