"""The drain's waits and timeouts, in seconds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timings:
    sync_interval: float = 0.5  # between a replica's readings of the shared gate
    slow_post: float = 1  # a POST that is unanswered for longer may be the start of an outage
    quick_verdict: float = 0.2  # while messages get their verdicts sooner, more are received ahead
    proof_wait: float = 3  # after a failure, for a POST to start that can prove the target
    return_wait: float = 0.25  # for the broker to deliver a message that was handed back
    first_back_off: float = 1
    longest_back_off: float = 1500
    longest_throttled_back_off: float = 60
    first_probe_wait: float = 1
    longest_probe_wait: float = 5
    claim_lease: float = 8
    usual_renewal: float = 2  # of a lock whose duration is in doubt; under half of the shortest there is
    longest_renewal: float = 15
    bus_silence: float = 1  # without a message, before a peek checks that the broker is not merely slow
    peek_interval: float = 4  # between peeks that show whether the connection works and messages wait
    count_interval: float = 60  # between counts of the backlog and the dead letters, for the metrics
    lasting_backlog: float = 20  # for which messages must keep waiting before they are counted for the chart
    session_accept: float = 3  # for the broker to offer a session
    idle_accept: float = 55  # the same once it has had none, since Azure counts each timeout as an error
    session_linger: float = 0.3  # for a session's next message, unless other sessions may be waiting
    session_silence: float = 10  # without any answer, before the sessions' connection is replaced
    session_turn: float = 5  # after this a session makes way if another is waiting
    session_search: float = 20  # for `sbridge drain` to find an untried session behind a shut gate
    # These three must stay within 25 s together, because containers are killed after 30 s.
    shutdown_posts: float = 17  # for POSTs to finish after SIGTERM
    shutdown_settle: float = 3  # for their messages to be settled
    shutdown_heartbeat: float = 1


DEFAULT_TIMINGS = Timings()
