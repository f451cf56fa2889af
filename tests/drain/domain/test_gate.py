"""Which POSTs count as proof. `tests/drain/flow` has the promises that rest on this."""

import pytest

from bridge.drain.domain.gate import Gate, GateState, SharedState
from bridge.drain.domain.intake import Intake
from bridge.drain.domain.limits import Window
from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import Outcome, Verdict
from tests.support.queue import Clock

ACCEPTED = Verdict(Outcome.ACCEPTED)
FAILED = Verdict(Outcome.FAILED, "HTTP 503", status=503)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def gate(clock):
    return Gate(Timings(), clock, lambda: None)


@pytest.fixture
def post(gate, clock):
    def post(verdict, first_try=True):
        clock.now += 0.01
        gate.post_started("key")
        clock.now += 0.01
        gate.post_ended("key", verdict, first_try=first_try)

    return post


def test_five_first_tries_that_fail_in_a_row_shut_it(gate, post):
    for verdict in [FAILED, Verdict(Outcome.REJECTED)] + [FAILED] * 4:
        post(verdict)
    for _ in range(20):
        post(FAILED, first_try=False)
    assert (gate.state, gate.reason) == (GateState.FAILING, "HTTP 503")
    post(FAILED)
    assert (gate.state, gate.reason) == (GateState.SHUT, "HTTP 503")


def test_only_a_post_that_started_later_blames_a_failure_on_its_message(gate, post, clock):
    gate.post_started("earlier")
    post(FAILED)
    failed_at = clock()
    gate.post_ended("earlier", ACCEPTED, first_try=True)
    assert gate.failing and not gate.proven_since(failed_at)
    post(ACCEPTED)
    assert gate.proven_since(failed_at) and gate.state is GateState.OPEN


def test_only_a_post_that_started_after_the_shutting_reopens_it(gate, post, clock):
    gate.post_started("earlier")
    clock.now += 1
    gate.shut("HTTP 503")
    gate.post_ended("earlier", ACCEPTED, first_try=True)
    assert gate.is_shut
    post(ACCEPTED)
    assert not gate.is_shut


def test_the_ledger_shuts_a_gate_but_neither_opens_it_nor_undoes_its_news(clock):
    intake = Intake(Window(16), Timings(), clock, lambda: None)
    assert not intake.lets_post(probe=True)
    for state, shut in (("open", False), ("failing", False), ("shut", True), ("open", True)):
        intake.sync(SharedState(GateState(state), "HTTP 503"))
        assert (intake.gate.is_shut, intake.unwritten) == (shut, False)
    intake.gate.reopen()
    intake.sync(SharedState(GateState.SHUT, "HTTP 503"))
    assert intake.open and intake.unwritten
