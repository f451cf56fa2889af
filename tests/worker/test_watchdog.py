"""The deadlines of a child process, on a clock that the test moves."""

from bridge.worker.child.late_starts import LateStarts
from bridge.worker.child_protocol import Pong
from bridge.worker.reports import Ticket
from bridge.worker.supervisor.attempt import Attempt, ClaimedJob
from bridge.worker.supervisor.watchdog import Watchdog
from bridge.worker.timing import Timing


def attempt(name, *, limited, lease_ends):
    job = ClaimedJob(name, 1, "task", None, limited, suspect=False, has_rate_limit=False)
    return Attempt(job, Ticket(name, 1), b"", is_async=True, claimed_at=0, lease_ends=lease_ends)


def test_only_a_job_with_a_limit_is_stopped_and_then_killed_before_its_lease_ends():
    limited, free = attempt("a", limited=True, lease_ends=60), attempt("b", limited=False, lease_ends=50)
    watchdog = Watchdog(Timing(), {each.ticket: each for each in (limited, free)})
    assert list(watchdog.due_to_stop(55.9)) == []
    assert list(watchdog.due_to_stop(56)) == [(limited, "lease_ending")]
    assert (watchdog.kill_at, watchdog.gone_by) == (58, 59)
    del watchdog.attempts[limited.ticket]
    assert (watchdog.kill_at, watchdog.gone_by) == (None, None)


def test_a_job_that_has_ended_earns_the_next_one_no_time():
    running = attempt("b", limited=False, lease_ends=60)
    watchdog = Watchdog(Timing(), {running.ticket: running})
    watchdog.hear(Pong(False, Ticket("a", 1)))
    watchdog.pass_time(3, now=3)
    assert (running.ran, running.held_up) == (3, 0)


def test_late_starts_are_refused_unless_every_start_has_been_late_for_a_while():
    starts = LateStarts()
    assert [starts.refuses(start_by=now - 1, now=now) for now in (0, 5, 9, 11, 15)] == [True] * 3 + [
        False
    ] * 2
    assert not starts.refuses(start_by=17, now=16)
    assert starts.refuses(start_by=17, now=18)
    assert starts.refuses(start_by=99, now=100), "one late start long after another is no overload"
