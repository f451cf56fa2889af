"""The waits and timeouts that depend on each other, in seconds."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, slots=True)
class Timings:
    sync_interval: float = 0.5  # between a replica's readings of the shared gate
    gate_spread: float = 1  # for every replica to read that the gate has shut
    slow_post: float = 1  # a POST that is unanswered for longer may be the start of an outage
    quick_verdict: float = 0.2  # while messages get their verdicts sooner, more are received ahead
    proof_wait: float = 3  # after a failure, for a POST to start that can prove the target
    hold_review: float = 0.1  # between looks at which held messages may be retried
    return_wait: float = 0.25  # for the broker to deliver a message that was handed back
    first_back_off: float = 1
    longest_back_off: float = 1500
    longest_throttled_back_off: float = 60
    first_probe_wait: float = 1
    longest_probe_wait: float = 5
    probe_patience: float = 5  # for a probe's answer, before the next probe starts beside it
    claim_lease: float = 8
    usual_renewal: float = 2  # of a lock; under half of the shortest lock that Service Bus allows
    longest_renewal: float = 15
    bus_silence: float = 1  # without a message, before a peek checks that the broker is not merely slow
    peek_interval: float = 4  # between peeks that show whether the connection works and messages wait
    count_interval: float = 60  # between counts of the backlog and the dead letters, for the metrics
    session_accept: float = 3  # for the broker to offer a session
    session_linger: float = 0.3  # for a session's next message, unless other sessions may be waiting
    session_silence: float = 10  # without any answer, before the sessions' connection is replaced
    session_turn: float = 5  # after this a session makes way if another is waiting
    session_search: float = 20  # for `sbridge drain` to find an untried session behind a shut gate
    shutdown_posts: float = 17  # for POSTs to finish after SIGTERM
    shutdown_settle: float = 3  # for their messages to be settled
    shutdown_heartbeat: float = 1

    def __post_init__(self) -> None:
        for shorter, longer in _IN_ORDER:
            if getattr(self, shorter) >= getattr(self, longer):
                raise ValueError(f"{shorter} must be shorter than {longer}")
        if self.shutdown_posts + self.shutdown_settle + self.shutdown_heartbeat > 25:
            raise ValueError("a shutdown must end within 25 s, because containers are killed after 30 s")

    def scaled(self, factor: float, *names: str) -> Self:
        """A copy with the named timings multiplied by `factor`."""
        return replace(self, **{name: getattr(self, name) * factor for name in names})


_IN_ORDER = (
    ("sync_interval", "gate_spread"),
    ("first_back_off", "longest_back_off"),
    ("first_back_off", "longest_throttled_back_off"),
    ("first_probe_wait", "longest_probe_wait"),
    ("usual_renewal", "longest_renewal"),
    ("bus_silence", "peek_interval"),
)
DEFAULT_TIMINGS = Timings()
