"""Whether a route may receive and POST now. The gate, a pause, a shutdown or a lost ledger can forbid it."""

import math
from collections.abc import Callable

import structlog

from bridge.drain.domain.gate import Gate, GateState, SharedState
from bridge.drain.domain.limits import Window
from bridge.drain.domain.timings import Timings

log = structlog.get_logger()


class Intake:
    def __init__(
        self, window: Window, timings: Timings, clock: Callable[[], float], on_change: Callable[[], object]
    ) -> None:
        self.gate, self.window = Gate(timings, clock, self._gate_changed), window
        self.timings, self.clock, self._on_change = timings, clock, on_change
        self.paused = self.stopping = False
        self.synced = False  # the ledger has been read since the start, or since its last error
        self.ledger_error: str | None = None
        self.written = GateState.OPEN  # the gate's state when the ledger last had it
        self.resumed_at = -math.inf  # when we learned of the latest `sbridge resume`
        self._shared: SharedState | None = None

    @property
    def running(self) -> bool:
        return self.synced and not (self.paused or self.stopping)

    @property
    def open(self) -> bool:
        return self.running and not self.gate.is_shut

    @property
    def probing(self) -> bool:
        return self.running and self.gate.is_shut

    @property
    def receiving(self) -> bool:
        """A gate that is shut but still patient lets new messages in, as they are the best probes."""
        return self.open or (self.probing and self.gate.patient)

    @property
    def unwritten(self) -> bool:
        return self.gate.state is not self.written

    def lets_post(self, *, probe: bool) -> bool:
        return self.running if probe else self.receiving

    def review(self) -> None:
        """Makes the changes that come with time."""
        if self.open:
            self.gate.shut_if_unproven()
        if self.receiving and self.gate.slow_since(-math.inf):
            self.window.double()  # so that other requests can pass
            self._on_change()

    def stop(self) -> None:
        self.stopping = True
        self._on_change()

    def lose_ledger(self, error: str) -> None:
        if self.ledger_error is None:
            log.error("ledger_lost", error=error)
        self.ledger_error, self.synced = error, False
        self._on_change()

    def sync(self, shared: SharedState) -> None:
        """The ledger can shut the gate but never opens it, because the target may fail only for us."""
        if self.ledger_error:
            log.info("ledger_back")
        if shared.paused != self.paused:
            log.info("paused" if shared.paused else "resumed")
        starts_amid_failure = self._shared is None and shared.state is not GateState.OPEN
        if starts_amid_failure or (shared.state is GateState.SHUT and not self.unwritten):
            # If a start let new messages in, every restart during an outage would cost some a delivery.
            self.gate.shut(shared.reason, patient=not starts_amid_failure)
            self.written = GateState.SHUT
        if self._shared and self._shared.resumed_at != shared.resumed_at:
            self.resumed_at = self.clock()
        changed = not self.synced or shared != self._shared
        self.synced, self.ledger_error, self.paused, self._shared = True, None, shared.paused, shared
        if changed:
            self._on_change()

    def _gate_changed(self) -> None:
        if self.gate.is_shut:
            self.window.reset()
        self._on_change()
