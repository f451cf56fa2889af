"""Whether a route may receive and POST now. The gate, a pause, a shutdown or a lost ledger can forbid it."""

import math
from collections.abc import Callable

import structlog

from bridge.drain.domain import gate_sync
from bridge.drain.domain.gate import Gate, GateState, GateUpdate
from bridge.drain.domain.gate_sync import SharedState
from bridge.drain.domain.limits import Window
from bridge.drain.domain.timings import Timings

log = structlog.get_logger()


class Intake:
    def __init__(
        self, window: Window, timings: Timings, clock: Callable[[], float], on_change: Callable[[], object]
    ) -> None:
        self.gate, self.window, self.timings = Gate(timings, clock, self._gate_changed), window, timings
        self.paused = self.stopping = False
        self.synced = False  # the ledger has been read since the start, or since its last error
        self.ledger_error: str | None = None
        self.unwritten: GateUpdate | None = None  # what the ledger has yet to be told of the gate
        self.resumed_at = -math.inf  # when we learned of the latest `sbridge resume`
        self._shared: SharedState | None = None
        self._on_change, self._ledger_lost_at = on_change, -math.inf

    @property
    def open(self) -> bool:
        return not self.gate.is_shut and self.synced and not (self.paused or self.stopping)

    @property
    def probing(self) -> bool:
        return self.gate.is_shut and self.synced and not (self.paused or self.stopping)

    @property
    def receiving(self) -> bool:
        """A gate that is shut but still patient lets new messages in, as they are the best probes."""
        return self.open or (self.probing and self.gate.patient)

    @property
    def until_all_shut(self) -> float:
        """Seconds until every replica has learned of the outage."""
        at = max(self.gate.shut_at, self._ledger_lost_at) + self.timings.gate_spread
        return 0 if self.open else max(0, at - self.gate.clock())

    def lets_post(self, *, probe: bool) -> bool:
        return self.receiving or (probe and self.probing)

    def review(self) -> None:
        """Call it at each sync. It doubles the window while a POST is slow, so that others can pass."""
        if self.gate.review() and self.receiving:
            self.window.widen(self.window.size)
            self._on_change()

    def stop(self) -> None:
        self.stopping = True
        self._on_change()

    def lose_ledger(self, error: str) -> None:
        if self.ledger_error is None:
            log.error("ledger_lost", error=error)
            self._ledger_lost_at = self.gate.clock()
        self.ledger_error, self.synced = error, False
        self.window.reset()
        self._on_change()

    def sync(self, shared: SharedState) -> None:
        before = (self.synced, self.paused, self.gate.state)
        if self.ledger_error:
            log.info("ledger_back")
        if shared.paused != self.paused:
            log.info("paused" if shared.paused else "resumed")
        if self.unwritten is None and gate_sync.follow(self.gate, shared, starting=not self.synced):
            self.window.reset()
        if self._shared and self._shared.resumed_at != shared.resumed_at:
            self.resumed_at = self.gate.clock()
        self.synced, self.ledger_error, self.paused, self._shared = True, None, shared.paused, shared
        if before != (self.synced, self.paused, self.gate.state):
            self._on_change()

    def _gate_changed(self, update: GateUpdate) -> None:
        if update.state is GateState.SHUT:
            self.window.reset()
        self.unwritten = gate_sync.merge(self.unwritten, update, shut=self.gate.is_shut)
        self._on_change()
