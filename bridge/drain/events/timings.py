"""The waits and timeouts of events, in seconds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class EventTimings:
    interval: float = 2  # between looks at the outbox, at older jobs and at the dead-letter queue
    late: float = 1  # once an event has waited this long, fewer messages are taken at once
    idle_scan: float = 30  # between looks at the dead-letter queue, once nothing has moved for a while
    slow_poll: float = 1  # the next round does not wait for a slower answer, which still counts
    poll_timeout: float = 20
    new_job_grace: float = 10  # for a target to show a job that it has just accepted
    lease: float = 6  # on the outbox; under `shutdown`, so that a killed replica's lapses in time
    send_timeout: float = 300  # long, since a send that is given up may still arrive, and out of order
    shutdown: float = 8
    catch_up: float = 3  # the part of `shutdown` that is spent looking for more events


DEFAULT_EVENT_TIMINGS = EventTimings()
