"""What happens because time passes: due jobs, lapsed leases, recurring jobs, expiry and retention."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bridge.db.database import DatabaseUnavailable
from bridge.jobs.wire import MAX_JOBS, Status
from bridge.queue import attempts, batches, clock_steps, lifecycle, recurring, retention
from bridge.queue.clock_steps import Reading
from bridge.queue.faults import log_fault
from bridge.queue.policies import rate_limit
from bridge.queue.recurring import Schedule
from bridge.queue.storage.records import Worker
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Clock, Transaction, current_time
from bridge.queue.store import Store

GRACE_SECONDS = 8  # for workers to report, after the service was away
_AWAY_SECONDS = 5  # with no tick for this long, the process or its database was frozen
_LOOK_EVERY = 0.5  # for what other services have scheduled
_SHORTEST_SLEEP = 0.005
_NOTE_WORKERS_EVERY = 5
_SWEEP_EVERY = 60
_DOUBT_SECONDS = 3600  # at most, before anything is deleted by a clock that has stepped forward

_SOONEST = """SELECT
    (SELECT min(due_at) FROM queue_jobs WHERE due_at IS NOT NULL),
    (SELECT min(next_at) FROM queue_recurring WHERE id IN texts(:kinds)),
    (SELECT min(offer_at) FROM queue_rates WHERE offer_at IS NOT NULL)"""


class Timer:
    def __init__(self, store: Store, schedules: dict[str, Schedule], kept_seconds: float) -> None:
        self._store, self._schedules, self._kept_seconds = store, schedules, kept_seconds
        self._alarm, self._alarm_at = asyncio.Event(), math.inf
        self._last_tick = -math.inf
        self._last_reading: Reading | None = None
        self._step, self._stepped_at = 0.0, -math.inf
        self._trusted_now = 0.0
        self.monotonic: Clock = time.monotonic
        self.workers_seen: set[str] = set()
        store.on_scheduled = self._wake_within

    async def keep_ticking(self) -> None:
        while True:
            self._alarm.clear()
            self._alarm_at = math.inf
            sleep = await _attempt(self.tick_with_care)
            if sleep is None:
                self._last_tick = -math.inf
            sleep = _LOOK_EVERY if sleep is None else min(max(sleep, _SHORTEST_SLEEP), _LOOK_EVERY)
            self._alarm_at = time.monotonic() + sleep
            with suppress(TimeoutError):
                await asyncio.wait_for(self._alarm.wait(), sleep)
            await asyncio.sleep(_SHORTEST_SLEEP if self._alarm.is_set() else 0)

    async def keep_house(self) -> None:
        sweep_every, swept_at = min(_SWEEP_EVERY, self._kept_seconds), time.monotonic()
        while True:
            await asyncio.sleep(max(1, min(_NOTE_WORKERS_EVERY, sweep_every)))
            await _attempt(self.note_workers)
            if time.monotonic() - swept_at >= sweep_every:
                await _attempt(self.sweep_with_care)
                swept_at = time.monotonic()

    async def tick(self) -> float:
        """Do some of what is due. Gives the seconds until more is. An idle tick only reads."""
        return await self._act(*await self._look())

    async def tick_with_care(self) -> float:
        """`tick`, after making up for a step of the clock and for any time that the service was away."""
        reading, waits = await self._look()
        if self._last_reading is None:
            await self._store.write(_rewind_at_start, self._schedules)
        elif step := reading.step_since(self._last_reading):
            await self._store.write(_follow_step, step, self._schedules)
            self._step, self._stepped_at = step, reading.after
        self._last_reading = reading
        if reading.after - self._last_tick > _AWAY_SECONDS:
            await self.give_grace()
        self._last_tick = self.monotonic()
        # A clock that has stepped forward may be wrong, and what it starts or deletes cannot be undone.
        since_step = reading.after - self._stepped_at
        if since_step >= min(self._step, _DOUBT_SECONDS):
            self._trusted_now = reading.now
        if since_step < min(self._step, GRACE_SECONDS):
            return _LOOK_EVERY
        return await self._act(reading, waits)

    async def sweep(self) -> None:
        await self._sweep(await self._store.read(current_time, self._store.clock))

    async def sweep_with_care(self) -> None:
        await self._sweep(self._trusted_now)

    async def note_workers(self) -> None:
        names, self.workers_seen = self.workers_seen, set()
        if names:
            await self._store.write(_note_workers, names)

    async def give_grace(self) -> None:
        await self._store.write(_extend_leases)
        self._last_tick = self.monotonic()

    async def _look(self) -> tuple[Reading, list[float]]:
        before = self.monotonic()
        now, waits = await self._store.read(_seconds_until, list(self._schedules), self._store.clock)
        return Reading(now, before, self.monotonic()), waits

    async def _act(self, reading: Reading, waits: list[float]) -> float:
        jobs, schedules, offers = waits
        if jobs <= 0:
            await self._store.write(_advance_jobs, reading.now)
        if schedules <= 0:
            await self._store.write(recurring.submit_due, self._schedules)
        if offers <= -_LOOK_EVERY and await self._store.write(rate_limit.offer):  # claims do it sooner
            return 0
        return min(jobs, schedules)

    async def _sweep(self, now: float) -> None:
        while await self._store.write(batches.expire_idle, now):
            pass
        while await self._store.write(retention.prune, self._kept_seconds, now):
            pass

    def _wake_within(self, seconds: float) -> None:
        if time.monotonic() + seconds < self._alarm_at:
            self._alarm.set()


async def _attempt(step: Callable[[], Awaitable[float | None]]) -> float | None:
    """Nothing ends a loop: what failed is tried again on its next turn."""
    try:
        return await step()
    except DatabaseUnavailable:
        return None
    except Exception as error:
        log_fault("timer_failed", error)
        return None


def _seconds_until(sql: Sql, kinds: list[str], clock: Clock | None) -> tuple[float, list[float]]:
    now = current_time(sql, clock)
    return now, [math.inf if at is None else at - now for at in sql.rows(_SOONEST, kinds=kinds)[0]]


def _follow_step(tx: Transaction, step: float, schedules: dict[str, Schedule]) -> None:
    tx.log("clock_stepped", seconds=round(step))
    if step > 0:
        clock_steps.keep_leases(tx, step)
    else:
        recurring.rewind(tx, schedules)
        clock_steps.rewind(tx, -step)
    _extend_leases(tx)


def _rewind_at_start(tx: Transaction, schedules: dict[str, Schedule]) -> None:
    recurring.rewind(tx, schedules)
    clock_steps.rewind_at_start(tx)
    _extend_leases(tx)


def _advance_jobs(tx: Transaction, now: float) -> None:
    """By the reading that was checked for a step, since the clock may have stepped after it."""
    due = "SELECT seq FROM queue_jobs WHERE due_at <= :now ORDER BY due_at, seq LIMIT :limit"
    jobs = tx.lock_jobs(tx.sql.column(due, now=now, limit=MAX_JOBS))
    for job in sorted(jobs, key=lambda job: (job.due_at or 0, job.priority, job.seq)):
        if job.due_at is None or job.due_at > now:
            continue  # it changed while we waited for its lock
        if job.status == Status.RUNNING:
            attempts.lapse(tx, job)
        else:
            lifecycle.fall_due(tx, job)


def _extend_leases(tx: Transaction) -> None:
    tx.sql.run(
        """UPDATE queue_jobs SET due_at = :until WHERE seq IN each[
            SELECT seq FROM queue_jobs WHERE due_at < :until AND status = 'running'
            FOR UPDATE SKIP LOCKED]""",
        until=tx.now + GRACE_SECONDS,
    )


def _note_workers(tx: Transaction, names: set[str]) -> None:
    for name in names:
        tx.workers.save(Worker(name, tx.now))
