"""The gate is a circuit breaker: it tells an outage from a bad message, and shuts during an outage.

Every delivery counts toward MaxDeliveryCount, so a bridge that went on receiving and abandoning would
dead-letter its backlog in seconds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import structlog

from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import UNANSWERED, Outcome, Verdict

log = structlog.get_logger()

# A *run* is the first tries that have failed in a row. The gate shuts when a run reaches the tolerance.
_LEAST_TOLERANCE = 5
_TOLERANCE_PER_FAILURE = 5  # a run that ends in a proof shows that longer ones are to be expected
_TOLERANCE_KEPT = 0.98  # at each proof
# A shut gate lets new messages in until the run is this many times the tolerance.
_PATIENCE = 12
_PATIENCE_IF_THROTTLED = 4


class GateState(StrEnum):
    OPEN = "open"
    FAILING = "failing"  # the latest POST failed or hangs; a replica that starts now probes first
    SHUT = "shut"


@dataclass(frozen=True, slots=True)
class SharedState:
    """The gate and the pause, as the ledger has them for all replicas."""

    state: GateState = GateState.OPEN
    reason: str = ""
    paused: bool = False
    resumed_at: float = 0  # changes when `sbridge resume` ends the waits for Retry-After


class Gate:
    """A POST *proves* that the target works if the target accepts or rejects it."""

    def __init__(self, timings: Timings, clock: Callable[[], float], on_change: Callable[[], object]) -> None:
        """`on_change` is called when it shuts or reopens."""
        self._timings, self._clock, self._on_change = timings, clock, on_change
        self.shut_reason: str | None = None
        self.under_way: dict[str, float] = {}  # when each unanswered POST started
        self.opened_at = self._shut_at = self._proof_at = self._failed_at = -math.inf
        self._failing_since = math.inf
        self._failure = Verdict(Outcome.FAILED)  # the latest
        self._run, self._tolerance = 0.0, float(_LEAST_TOLERANCE)
        self.recovered = False  # some failure was followed by an acceptance
        self.first_try_failed = False

    @property
    def is_shut(self) -> bool:
        return self.shut_reason is not None

    @property
    def failing(self) -> bool:
        """A POST failed, and no later one has proved that the target works."""
        return self._failing_since < math.inf

    @property
    def throttled(self) -> bool:
        return self._failure.throttled

    @property
    def patient(self) -> bool:
        """So few new messages have failed that the next one may well be accepted."""
        return self._run < self._tolerance * (_PATIENCE_IF_THROTTLED if self.throttled else _PATIENCE)

    @property
    def state(self) -> GateState:
        if self.is_shut:
            return GateState.SHUT
        return GateState.FAILING if self.failing or self.slow_since(self._proof_at) else GateState.OPEN

    @property
    def reason(self) -> str:
        """Why it is not open."""
        if self.state is GateState.FAILING:
            return (self._failure if self.failing else UNANSWERED).reason
        return self.shut_reason or ""

    @property
    def present_failure(self) -> Verdict | None:
        """How the target fails now, as far as this replica's own POSTs show."""
        failure = self._failure if self.failing else None
        is_slow = self.slow_since(max(self._proof_at, self._failed_at))
        return UNANSWERED if is_slow and not (failure and failure.timed_out) else failure

    def proven_since(self, moment: float) -> bool:
        return max(self._proof_at, self.opened_at) >= moment

    def slow_since(self, moment: float) -> bool:
        """A POST that started after `moment` has gone unanswered for long."""
        slow_before = self._clock() - self._timings.slow_post
        return any(moment < started < slow_before for started in self.under_way.values())

    def post_started(self, key: str) -> None:
        self.under_way[key] = self._clock()

    def post_ended(self, key: str, verdict: Verdict, *, first_try: bool) -> None:
        started = self.under_way.pop(key)
        if verdict.from_target:
            self.recovered |= verdict.completes and started >= self._failing_since
            self._note_proof(started)
        elif verdict.outcome is Outcome.FAILED:
            self._note_failure(verdict, first_try)

    def shut_if_unproven(self) -> None:
        """Without traffic nothing would ever prove the target, so it shuts, and probes do that."""
        deadline = self._failing_since + self._timings.proof_wait
        may_prove = (self._failing_since <= started <= deadline for started in self.under_way.values())
        if self._clock() > deadline and not any(may_prove):
            self.shut(self.reason)

    def shut(self, reason: str, *, patient: bool = True) -> None:
        if self.is_shut:
            return
        log.warning("gate_shut", reason=reason)
        self.shut_reason, self._shut_at = reason, self._clock()
        if not patient:
            self._run = self._tolerance * _PATIENCE
        self._on_change()

    def reopen(self) -> None:
        log.info("gate_opened")
        self.shut_reason, self.opened_at, self._failing_since = None, self._clock(), math.inf
        self._end_run()
        self._on_change()

    def _note_proof(self, started: float) -> None:
        self._proof_at = max(self._proof_at, started)
        if started >= self._failing_since:
            self._failing_since = math.inf if started >= self._failed_at else self._failed_at
        if not self.is_shut:
            self._end_run()
        elif started >= self._shut_at:
            self.reopen()

    def _note_failure(self, verdict: Verdict, first_try: bool) -> None:
        self._failure, self._failed_at = verdict, self._clock()
        self._failing_since = min(self._failing_since, self._failed_at)
        self._run += first_try
        self.first_try_failed |= first_try
        if self.is_shut:
            self.shut_reason = verdict.reason
        elif self._run >= self._tolerance:
            self.shut(verdict.reason)

    def _end_run(self) -> None:
        learned = max(self._tolerance * _TOLERANCE_KEPT, self._run * _TOLERANCE_PER_FAILURE)
        self._tolerance, self._run = max(_LEAST_TOLERANCE, learned), 0
