"""The gate is a circuit breaker: it tells an outage from a bad message, and shuts during an outage.

Every delivery counts toward MaxDeliveryCount, so a bridge that went on receiving and abandoning would
dead-letter its backlog in seconds. docs/design/architecture.md says how it works.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import structlog

from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import Outcome, Verdict

log = structlog.get_logger()

# Patience is measured in first tries that fail in a row. The gate shuts at a quarter of it.
_LEAST_PATIENCE = 20
_UNTHROTTLED_PATIENCE = 3  # times as much, before receiving stops, unless the target asks for fewer requests
_MOST_PATIENCE = 10_000
_PATIENCE_PER_FAILURE = 20  # a run of failures that ends in a proof shows that longer runs are to be expected
_PATIENCE_KEPT = 0.98  # at each proof


class GateState(StrEnum):
    OPEN = "open"
    FAILING = "failing"  # the latest POST failed or hangs; a replica that starts now probes first
    SHUT = "shut"


@dataclass(frozen=True, slots=True)
class GateUpdate:
    """A change for the ledger's copy of the gate. It applies only if that is in a state of `replaces`."""

    state: GateState
    replaces: tuple[GateState, ...] = tuple(GateState)
    reason: str = ""


class Gate:
    """A POST *proves* that the target works if the target accepts or rejects it."""

    def __init__(
        self, timings: Timings, clock: Callable[[], float], on_update: Callable[[GateUpdate], object]
    ) -> None:
        self.state, self.clock = GateState.OPEN, clock
        self.shut_reason: str | None = None
        self._timings, self._on_update = timings, on_update
        self.turn_wait = 0.0  # how long a rate limit can delay the POST that follows a failure
        self._unanswered: dict[str, float] = {}  # when each POST under way started
        self.shut_at = self.opened_at = self._proof_at = self._failed_at = -math.inf
        self.throttled = False  # the latest failure was a 429 or came with Retry-After
        self.accepted_amid_failures = False  # a POST that started after the very first failure was accepted
        self.untried_failed = False  # some request has failed its first try
        self._first_failed_at = math.inf
        self._failure, self._failures_in_a_row, self._patience = "", 0.0, float(_LEAST_PATIENCE)

    @property
    def is_shut(self) -> bool:
        return self.state is GateState.SHUT

    @property
    def failing(self) -> bool:
        """A POST failed, and no later one has proved that the target works."""
        return self._failed_at > self._proof_at

    @property
    def patient(self) -> bool:
        """So few new messages have failed that the next one may well be accepted."""
        return self._failures_in_a_row < self._patience * (1 if self.throttled else _UNTHROTTLED_PATIENCE)

    def proven_since(self, failed_at: float) -> bool:
        return max(self._proof_at, self.opened_at) >= failed_at

    def may_yet_prove(self, failed_at: float) -> bool:
        """There is no proof since `failed_at`, but a POST that followed it is under way or may yet start."""
        until = failed_at + self._timings.proof_wait + self.turn_wait
        followed = any(failed_at <= at <= until or at == math.inf for at in self._unanswered.values())
        return not self.proven_since(failed_at) and (self.clock() < until or followed)

    def post_queued(self, key: str) -> None:
        """The POST waits for a slot or a turn. It is not slow, and it will start after any failure so far."""
        self._unanswered[key] = math.inf

    def post_started(self, key: str) -> None:
        self._unanswered[key] = self.clock()

    def post_ended(self, key: str, verdict: Verdict, *, first_try: bool) -> None:
        started = self._unanswered.pop(key)
        if verdict.from_target:
            self._proof_at = max(self._proof_at, started)
            self.accepted_amid_failures |= verdict.completes and started >= self._first_failed_at
            if not self.is_shut:
                self._end_run(self._failures_in_a_row)
            elif started >= self.shut_at:
                self.reopen()
        elif verdict.outcome is Outcome.FAILED:
            self._failed_at, self._failure, self.throttled = self.clock(), verdict.reason, verdict.throttled
            self._first_failed_at = min(self._first_failed_at, self._failed_at)
            self._failures_in_a_row += first_try
            self.untried_failed |= first_try
            if self._failures_in_a_row >= self._patience / 4:
                self.shut()
            if self.is_shut:  # another replica may have written "open" to the ledger
                self._on_update(GateUpdate(GateState.FAILING, (GateState.OPEN,), verdict.reason))
            self._move(GateState.OPEN, GateState.FAILING, verdict.reason)

    def review(self) -> bool:
        """Moves between open and failing as time passes. Returns True if a POST is slow."""
        slow = [at for at in self._unanswered.values() if at < self.clock() - self._timings.slow_post]
        if self.failing or (slow and max(slow) > self._proof_at):
            self._move(GateState.OPEN, GateState.FAILING, self._failure if self.failing else "no answer yet")
        else:
            self._move(GateState.FAILING, GateState.OPEN)
        return bool(slow)

    def shut(self, reason: str | None = None) -> None:
        """Without a `reason`, it gives that of the latest failure."""
        if not self.is_shut:
            reason = self._failure if reason is None else reason
            self.follow_shut(reason)
            self._on_update(GateUpdate(GateState.SHUT, reason=reason))

    def follow_shut(self, reason: str) -> None:
        """Shuts without an update for the ledger, for when the ledger says so already."""
        if not self.is_shut:
            log.warning("gate_shut", reason=reason)
            self.state, self.shut_at, self.shut_reason = GateState.SHUT, self.clock(), reason

    def lose_patience(self) -> None:
        self._failures_in_a_row = math.inf

    def reopen(self) -> None:
        if self.is_shut:
            log.info("gate_opened")
            self.state, self.shut_reason, self._failed_at = GateState.OPEN, None, -math.inf
            self.opened_at = self.clock()
            self._end_run(min(self._failures_in_a_row, self._patience * _UNTHROTTLED_PATIENCE))
            self._on_update(GateUpdate(GateState.OPEN))

    def _end_run(self, failures: float) -> None:
        patience = max(_LEAST_PATIENCE, self._patience * _PATIENCE_KEPT, failures * _PATIENCE_PER_FAILURE)
        self._patience, self._failures_in_a_row = min(patience, _MOST_PATIENCE), 0

    def _move(self, old: GateState, new: GateState, reason: str = "") -> None:
        if self.state is old:
            self.state = new
            self._on_update(GateUpdate(new, (old,), reason))
