"""The supervisor's work with the queue: claim, renew, report, and stop cleanly."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Iterator

import msgspec
import structlog

from bridge.errors import BridgeError
from bridge.jobs.wire import MAX_JOBS
from bridge.worker.child_protocol import Kind
from bridge.worker.reports import Ticket
from bridge.worker.supervisor.attempt import Attempt, ClaimedJob
from bridge.worker.supervisor.process_pool import Pool
from bridge.worker.supervisor.work_api import WorkApi
from bridge.worker.timing import Timing

log = structlog.get_logger()

# Two calls, each for half the slots: one half runs while the other is reported and refilled.
_CALLS_AT_ONCE = 2
_LEAST_SHARE = 16  # a call costs as much as about ten quick jobs, so fewer slots are not split
_GATHER_SECONDS = 0.05
_QUICK_SECONDS = 0.004
_JOB_DECODER = msgspec.json.Decoder(ClaimedJob)


class Supervisor:
    """A slot is taken from the claim until the queue hears the report."""

    def __init__(self, api: WorkApi, pool: Pool, timing: Timing) -> None:
        self._api, self._pool, self._unheard, self._timing = api, pool, pool.unheard, timing
        self._notify, self._until = pool.changes.notify, pool.changes.until
        self._slots = pool.options.processes * pool.options.concurrency
        self._share = min(max(math.ceil(self._slots / _CALLS_AT_ONCE), _LEAST_SHARE), self._slots, MAX_JOBS)
        self._asked = 0  # slots kept, beyond those being reported, for the answers to claims
        self._claims = 0  # calls under way that may bring jobs
        self._asked_for_suspect = False
        self._stopping = self._hurried = False

    def stop(self, *, hurry: bool = False) -> None:
        log.info(
            "worker_stopping", running_jobs=len(self._pool), grace_seconds=0 if hurry else self._timing.grace
        )
        self._stopping, self._hurried = True, self._hurried or hurry
        self._notify()

    async def run(self) -> None:
        """Works until stopped. Raises if the jobs cannot be loaded, or the queue refuses this worker."""
        serving = asyncio.create_task(self._serve())
        serving.add_done_callback(lambda _: self._notify())
        try:
            await self._until(lambda: self._stopping or serving.done())
            if serving.done():
                serving.result()
            await self._wind_down()
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            await self._pool.close()

    async def _serve(self) -> None:
        await self._pool.start()
        kinds = self._pool.kinds
        _require_policies(kinds, await self._api.greet({name: kinds[name].declared for name in kinds}))
        log.info("worker_ready", concurrency=self._pool.options.concurrency, **self._api.terms)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pool.keep_checking())
            group.create_task(self._keep_polling())
            group.create_task(self._keep_renewing())
            for _ in range(_CALLS_AT_ONCE):
                group.create_task(self._keep_reporting())
                group.create_task(self._pool.asks.keep_sending(self._api))

    async def _wind_down(self) -> None:
        timing, pool = self._timing, self._pool
        deadline = time.monotonic() + timing.shutdown
        pool.release_waiting()
        await self._until(lambda: self._hurried or not len(pool), timing.grace)
        pool.stop("shutdown")
        await self._until(lambda: self._hurried or not len(pool), timing.clean_up)
        closing = asyncio.create_task(pool.close())
        closing.add_done_callback(lambda _: self._notify())
        await self._until(lambda: not (len(pool) or self._unheard or self._claims), timing.last_reports)
        await self._until(lambda: self._hurried or closing.done(), deadline - time.monotonic())
        if not closing.done():
            log.warning("shutdown_cut_short", effect="processes are killed before their shutdown hooks end")
            pool.kill()
        if self._unheard:
            log.warning(
                "reports_lost", jobs=len(self._unheard), effect="they run again when their leases lapse"
            )
        else:
            await self._api.sign_off()

    async def _keep_polling(self) -> None:
        while True:
            await self._until(lambda: self._takes_jobs() and self._free() > 0)
            count = min(self._free(), self._share)
            with self._claiming(count) as suspects:
                self._start(time.monotonic(), await self._api.poll(count, suspects))

    async def _keep_reporting(self) -> None:
        while True:
            await self._until(lambda: self._unheard.waiting)
            await self._until(self._worth_a_call, _GATHER_SECONDS)
            await self._until(self._expects_no_report, _QUICK_SECONDS)
            if not (taken := self._unheard.take(self._share)):
                continue
            extra = min(self._free(), self._share - len(taken))
            count = len(taken) + extra if self._takes_jobs() else 0
            with self._claiming(extra) as suspects:
                self._start(time.monotonic(), await self._api.report(self._unheard, taken, count, suspects))

    def _worth_a_call(self) -> bool:
        """While another call is under way, reports are gathered, or small calls would follow each other."""
        waiting = len(self._unheard.waiting)
        return waiting >= self._share or waiting == len(self._unheard)

    def _expects_no_report(self) -> bool:
        """Jobs that have just started may be quick. Without waiting for them, slots once split stay split."""
        just_now = time.monotonic() - _QUICK_SECONDS
        return len(self._unheard.waiting) >= self._share or all(a.claimed_at < just_now for a in self._pool)

    async def _keep_renewing(self) -> None:
        while True:
            await self._until(lambda: len(self._pool) or self._unheard)
            await asyncio.sleep(self._timing.renewal)
            await self._renew()

    async def _renew(self) -> None:
        attempts, sent_at = list(self._pool), time.monotonic()
        tickets = [attempt.ticket for attempt in attempts] + [each.ticket for each in self._unheard]
        # `lost` names jobs and not attempts, so only a job's latest attempt is sent.
        latest = {ticket.job_id: ticket for ticket in sorted(tickets)}
        stuck = {attempt.ticket for attempt in attempts if attempt.stuck}
        progress = _unsent_progress(attempts)
        if not latest or (lost := await self._api.renew(latest.values(), stuck, progress.values())) is None:
            return
        for attempt, entry in progress.items():
            attempt.sent_progress = entry
        for attempt in attempts:
            attempt.lease_ends = sent_at + self._timing.lease
        gone = {
            each for each in attempts if each.job.job_id in lost or each.ticket != latest[each.job.job_id]
        }
        self._pool.stop("lost", gone.__contains__)

    def _takes_jobs(self) -> bool:
        return not self._stopping and self._pool.takes_jobs

    def _free(self) -> int:
        return self._slots - len(self._pool) - len(self._unheard) - self._asked

    @contextlib.contextmanager
    def _claiming(self, slots: int) -> Iterator[int]:
        """Keeps slots for the answer to a claim. Gives how many it may bring that run one at a time."""
        waiting = any(each.keeps_other_suspects_waiting for each in self._pool)
        suspects = not (waiting or self._asked_for_suspect)
        self._asked_for_suspect |= suspects
        self._asked += slots
        self._claims += 1
        try:
            yield int(suspects)
        finally:
            self._asked_for_suspect &= not suspects
            self._asked -= slots
            self._claims -= 1
            self._notify()

    def _start(self, sent_at: float, claimed: list[msgspec.Raw]) -> None:
        now, lease_ends, attempts = time.monotonic(), sent_at + self._timing.lease, []
        for json in claimed:
            job = _JOB_DECODER.decode(json)
            ticket, is_async = Ticket(job.job_id, job.attempt), self._pool.kinds[job.kind].is_async
            attempts.append(Attempt(job, ticket, bytes(json), is_async, now, lease_ends))
        if self._stopping:
            self._unheard.waiting += [attempt.report_unstarted() for attempt in attempts]
        elif attempts:
            self._pool.add(attempts)


def _unsent_progress(attempts: list[Attempt]) -> dict[Attempt, bytes]:
    """As much as is sure to fit a renewal. If there is more, every attempt has the same chance."""
    changed = [each for each in attempts if each.progress != each.sent_progress]
    return {each: each.progress for each in random.sample(changed, min(len(changed), MAX_JOBS))}


def _require_policies(kinds: dict[str, Kind], unenforced: dict[str, list[str]]) -> None:
    """Only the queue can enforce what is declared on `@job`, and only if it was given the module."""
    for kind, options in unenforced.items():
        if needed := [name for name in options if name in kinds[kind].needs_queue]:
            raise BridgeError(
                f"job {kind} declares {' and '.join(needed)}, which the queue does not know of; "
                "start `sbridge queue` with --jobs and a module that declares it too"
            )
    if unenforced:
        log.warning("options_not_in_effect", options=unenforced, fix="start `sbridge queue` with --jobs")
