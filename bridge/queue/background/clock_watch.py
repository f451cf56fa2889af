"""Notices when the queue's clock is set forward or back (a step), and corrects the stored times."""

import math
from dataclasses import dataclass

from bridge.queue.domain import recurring
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import Clock, Transaction

GRACE_SECONDS = 8  # how long workers get to report after the service was down
_AWAY_SECONDS = 5  # with no check for this long, the process or its database was frozen
_DOUBT_SECONDS = 3600  # the longest that deleting waits after the clock has stepped forward
_SMALLEST_STEP = 1
_USUAL_LEASE = 60
_WORTH_REWINDING = 600  # a smaller step back only makes some jobs that much late


@dataclass(frozen=True)
class ClockReading:
    """The queue's time, `now`, with the monotonic clock's time just before and just after it was read."""

    now: float
    before: float
    after: float

    def step_since(self, last: "ClockReading") -> float:
        """Returns how far the clock was set forward, or back if negative. A slow read is not a step."""
        passed = self.now - last.now
        forward, back = passed - (self.after - last.before), passed - (self.before - last.after)
        return forward if forward > _SMALLEST_STEP else back if back < -_SMALLEST_STEP else 0


class ClockWatch:
    def __init__(self, store: Store, schedules: dict[str, recurring.Schedule], monotonic: Clock) -> None:
        self._store, self._schedules, self.monotonic = store, schedules, monotonic
        self._last_reading: ClockReading | None = None
        self._step, self._stepped_at = 0.0, -math.inf
        self.checked_at = -math.inf
        self.trusted_now = 0.0  # the latest time by which it is safe to delete

    async def check(self, reading: ClockReading) -> bool:
        """Makes up for a step of the clock and for downtime. Returns False while due work must wait."""
        if self._last_reading is None:
            await self._store.write(self._rewind_at_start)
        elif step := reading.step_since(self._last_reading):
            await self._store.write(self._follow_step, step)
            self._step, self._stepped_at = step, reading.after
        self._last_reading = reading
        if reading.after - self.checked_at > _AWAY_SECONDS:
            await self._store.write(extend_leases)
        self.checked_at = self.monotonic()
        # A clock that has stepped forward may be wrong, and what it starts or deletes cannot be undone.
        since_step = reading.after - self._stepped_at
        if since_step >= min(self._step, _DOUBT_SECONDS):
            self.trusted_now = reading.now
        return since_step >= min(self._step, GRACE_SECONDS)

    def _follow_step(self, tx: Transaction, step: float) -> None:
        tx.log("clock_stepped", seconds=round(step))
        if step > 0:
            until = tx.now + min(step, _USUAL_LEASE)
            tx.sql.run("move_leases_forward", now=tx.now, step=step, until=until)
        else:
            recurring.rewind(tx, self._schedules)
            _rewind(tx, -step)
        extend_leases(tx)

    def _rewind_at_start(self, tx: Transaction) -> None:
        """The newest job shows whether the clock was set back while no service was running."""
        recurring.rewind(tx, self._schedules)
        _rewind(tx, (tx.sql.value("newest_job_time") or 0) - tx.now)
        extend_leases(tx)


def extend_leases(tx: Transaction) -> None:
    tx.sql.run("extend_leases", until=tx.now + GRACE_SECONDS)


def _rewind(tx: Transaction, back: float) -> None:
    """Moves back the leases and waits that were counted from a clock that was `back` seconds ahead."""
    if back >= _WORTH_REWINDING:
        span = {"earliest": tx.now + back / 2, "latest": tx.now + back * 2, "back": back, "now": tx.now}
        moved = tx.sql.column("move_leases_back", **span)
        moved += tx.sql.column("move_waits_back", **span, debounced='%"debounce":%')
        tx.sql.run("move_timeouts_back", seqs=moved, back=back, earliest=span["earliest"])
        tx.sql.run("move_creation_back", seqs=moved, back=back, now=tx.now)
    tx.lock_rates(())
    tx.sql.run("move_offers_back", now=tx.now)
