"""The work that time makes due: scheduled, woken, expired and recurring jobs, lapsed leases and retention."""

import math

from bridge.jobs.status import Status
from bridge.jobs.wire import MAX_JOBS
from bridge.queue.domain import attempts, batches, lifecycle, rates, recurring, waits
from bridge.queue.storage import retention
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import Transaction, current_time

_OFFER_OVERDUE = 0.5  # claims offer rate-limited jobs themselves, so only an offer this late is made here
_LOOK_BACK_EVERY = 3600  # seconds


class DueWork:
    def __init__(self, store: Store, schedules: dict[str, recurring.Schedule], kept_seconds: float) -> None:
        self._store, self._schedules, self.kept_seconds = store, schedules, kept_seconds
        self._pruned_until = self._looked_back_at = 0.0

    def look(self, sql: Sql) -> tuple[float, list[float]]:
        """Returns the time, and the seconds until the next job, recurring job and offer are due."""
        now = current_time(sql, self._store.clock)
        [times] = sql.rows("next_due_times", kinds=list(self._schedules))
        scheduled, lease, wake, expiry, *others = (math.inf if at is None else at - now for at in times)
        return now, [min(scheduled, lease, wake, expiry), *others]

    async def run(self, now: float, due_in: list[float]) -> float:
        """Does some of what `look` found due. Returns the seconds until more is due."""
        jobs, schedules, offers = due_in
        if jobs <= 0:
            await self._store.write(_advance_jobs, now)
        if schedules <= 0:
            await self._store.write(recurring.submit_due, self._schedules)
        if offers <= -_OFFER_OVERDUE and await self._store.write(rates.offer):
            return 0
        return min(jobs, schedules)

    async def sweep(self, now: float) -> None:
        while await self._store.write(batches.expire_idle, now):
            pass
        await self._prune_jobs(now)
        while await self._store.write(retention.prune_records, self.kept_seconds, now):
            pass
        # A batch can keep any number of old jobs for good, so those that were passed over are seldom read.
        if not 0 <= now - self._looked_back_at < min(_LOOK_BACK_EVERY, self.kept_seconds):
            self._pruned_until, self._looked_back_at = 0.0, now
            await self._prune_jobs(now)
        await self._store.write(retention.trim_lanes)

    async def _prune_jobs(self, now: float) -> None:
        before = now - self.kept_seconds
        while self._pruned_until < before:
            self._pruned_until = await self._store.write(retention.prune_jobs, self._pruned_until, before)


def _advance_jobs(tx: Transaction, now: float) -> None:
    """Uses the `now` that was checked for a clock step, since the clock may have stepped since then."""
    woken = tx.sql.column("woken_jobs", limit=MAX_JOBS)
    jobs = tx.lock_jobs(tx.sql.column("due_jobs", now=now, limit=MAX_JOBS) + woken)
    waits.wake(tx, woken)
    for job in sorted(jobs, key=lambda job: (job.due_at or 0, job.priority, job.seq)):
        if job.status != Status.RUNNING and job.expires_at and lifecycle.discard_if_stale(tx, job):
            continue
        if job.due_at is None or job.due_at > now:
            continue  # it changed while we waited for its lock
        if job.status == Status.RUNNING:
            attempts.lapse(tx, job)
        else:
            lifecycle.fall_due(tx, job)
