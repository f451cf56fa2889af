"""The gate is a circuit breaker: it tells an outage from a bad message, and shuts during an outage.

Every delivery counts toward MaxDeliveryCount, so a bridge that went on receiving and abandoning would
dead-letter its backlog in seconds. docs/architecture.md draws the states.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import structlog

from bridge.drain.domain.timings import Timings
from bridge.drain.domain.verdict import Outcome, Verdict

log = structlog.get_logger()

_FAILURES_TO_SHUT = 5
_FAILURES_AFTER_A_PROBE = 25  # the target has just answered, so a run of bad messages is likelier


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
    retry_after: float = 0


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
        self.shut_at = self._proof_at = self._failed_at = self._retry_at = -math.inf
        self._failure, self._failures_left = "", _FAILURES_TO_SHUT

    @property
    def is_shut(self) -> bool:
        return self.state is GateState.SHUT

    @property
    def failing(self) -> bool:
        """A POST failed, and no later one has proved that the target works."""
        return self._failed_at > self._proof_at

    @property
    def retry_after(self) -> float:
        return max(0, self._retry_at - self.clock())

    def proven_since(self, failed_at: float) -> bool:
        return self._proof_at >= failed_at

    def may_yet_prove(self, failed_at: float) -> bool:
        """There is no proof since `failed_at`, but a later POST is under way or may be about to start."""
        between_posts = self.clock() < self._failed_at + self._timings.next_post + self.turn_wait
        later_post = any(started >= failed_at for started in self._unanswered.values())
        return not self.proven_since(failed_at) and (between_posts or later_post)

    def post_queued(self, key: str) -> None:
        """The POST waits for a slot or a turn. It is not slow, and it will start after any failure so far."""
        self._unanswered[key] = math.inf

    def post_started(self, key: str) -> None:
        self._unanswered[key] = self.clock()

    def post_ended(self, key: str, verdict: Verdict, *, first_delivery: bool) -> None:
        started = self._unanswered.pop(key)
        if verdict.from_target:
            self._proof_at, self._failures_left = max(self._proof_at, started), _FAILURES_TO_SHUT
            if self.is_shut and started >= self.shut_at:
                self._failures_left = _FAILURES_AFTER_A_PROBE
                self.reopen()
        elif verdict.outcome is Outcome.FAILED:
            self._failed_at, self._failure = self.clock(), verdict.reason
            self._failures_left -= first_delivery
            if verdict.retry_after is not None or self._failures_left <= 0:
                self.shut(verdict.reason, verdict.retry_after or 0)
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

    def shut(self, reason: str | None = None, retry_after: float = 0) -> None:
        """Without a `reason`, it gives that of the latest failure."""
        if not self.is_shut or retry_after:
            reason = self._failure if reason is None else reason
            self.follow_shut(reason, max(retry_after, self.retry_after))
            self._on_update(GateUpdate(GateState.SHUT, reason=reason, retry_after=self.retry_after))

    def follow_shut(self, reason: str, retry_after: float) -> None:
        """Shuts without an update for the ledger, for when the ledger says so already."""
        if not self.is_shut:
            log.warning("gate_shut", reason=reason, retry_after=round(retry_after) or None)
            self.state, self.shut_at = GateState.SHUT, self.clock()
        self.shut_reason, self._retry_at = reason, self.clock() + retry_after

    def reopen(self) -> None:
        if self.is_shut and not self.retry_after:
            log.info("gate_opened")
            self.state, self.shut_reason, self._failed_at = GateState.OPEN, None, -math.inf
            self._on_update(GateUpdate(GateState.OPEN))

    def _move(self, old: GateState, new: GateState, reason: str = "") -> None:
        if self.state is old:
            self.state = new
            self._on_update(GateUpdate(new, (old,), reason))
