"""The queue as the HTTP layer uses it: the calls that take more than one plain read or write."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice

from bridge.jobs.arguments import InvalidJob
from bridge.jobs.wire import MAX_REQUEST_BYTES, WorkRequest
from bridge.queue import attempts, batches, operations, payloads, recurring
from bridge.queue.calls import Call, Definitions
from bridge.queue.reading import JobFilter, args_of, find_jobs
from bridge.queue.refusal import Refusal
from bridge.queue.settings import QueueSettings
from bridge.queue.storage.opening import open_database
from bridge.queue.storage.transaction import Clock, Transaction
from bridge.queue.store import Store
from bridge.queue.submit import Answer, submit
from bridge.queue.timer import Timer
from bridge.queue.undelivered import Undelivered
from bridge.queue.work import Claimed, WorkAnswer, WorkCall, work

_POLL_EVERY = 1.5  # in case a wake-up was lost
_SMALL_SUBMIT = (100, MAX_REQUEST_BYTES // 256)  # jobs and bytes; only these share a transaction


class Queue:
    def __init__(self, store: Store, timer: Timer, definitions: Definitions) -> None:
        self.store, self.timer, self.definitions = store, timer, definitions
        self.undelivered = Undelivered(store)
        self._submit = store.grouped(_submit_lists)
        self._work = store.grouped(work)
        self._stopping = False

    def stop_waiting(self) -> None:
        """Long polls end now, and no new one begins."""
        self._stopping = True
        self.store.wakeups.wake_all()

    async def submit(self, calls: list[Call]) -> list[Answer | Refusal]:
        if len(calls) <= _SMALL_SUBMIT[0] and sum(len(call.args) for call in calls) <= _SMALL_SUBMIT[1]:
            return await self._submit(calls)
        return await self.store.write(submit, calls)

    async def work(self, request: WorkRequest, hung_up: Callable[[], Awaitable[object]]) -> WorkAnswer:
        """`hung_up` returns if the caller leaves. Jobs that the caller never hears of are taken back."""
        self.timer.workers_seen.add(request.worker)
        call = WorkCall(request, Claimed(request.worker), attempts.reports_in(request))
        await self._check_unfit(call.reports)
        if not request.claim:
            return await self._work(call)
        gone, delivered = asyncio.ensure_future(hung_up()), False
        try:
            answer = await (self._long_poll(call, gone) if request.wait else self._work(call))
            delivered = not (gone.done() and answer.jobs)
            return answer
        finally:
            gone.cancel()
            if not delivered:
                self.undelivered.add(call.claimed)

    def unenforced(self, declared: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """By kind, the options that a worker's module declares and this queue's does not."""
        known = {kind: each.declared for kind, each in self.definitions.by_kind.items()}
        return {
            kind: missing
            for kind, options in declared.items()
            if (missing := [name for name in options if name not in known.get(kind, ())])
        }

    async def clear(self, queue: str) -> int:
        """Jobs that arrive meanwhile, such as the callbacks of batches it ends, are left alone."""
        newest = await self.store.read(find_jobs, JobFilter(), 1)
        before, total = newest[0][0] + 1 if newest else 1, 0
        while (cancelled := await self.store.write(operations.clear_some, queue, before)) is not None:
            total += cancelled
        return total

    async def cancel_batch(self, batch_id: str) -> None:
        await self.store.write(batches.doom, batch_id)
        before = None
        while before := await self.store.write(operations.cancel_some_members, batch_id, before):
            pass

    async def _long_poll(self, call: WorkCall, gone: asyncio.Future[object]) -> WorkAnswer:
        """A worker with lost jobs hears of them without waiting."""
        deadline = time.monotonic() + call.request.wait
        with self.store.wakeups.watch(call.request) as woken:
            gone.add_done_callback(lambda _: woken.set())
            answer = await self._work(call)
            if answer.lost:
                return answer
            while not answer.jobs and await self._wait(woken, deadline, answer) and not gone.done():
                self.timer.workers_seen.add(call.request.worker)
                answer = await self._work(WorkCall(call.request, call.claimed))
            return answer

    async def _wait(self, woken: asyncio.Event, deadline: float, last: WorkAnswer) -> bool:
        """Sleep until it is worth claiming again. False if the long poll is over."""
        left = deadline - time.monotonic()
        if left <= 0 or self._stopping:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(min(left, _POLL_EVERY, max(last.next_offer_in, 0.001))):
                await woken.wait()
        woken.clear()
        return not self._stopping

    async def _check_unfit(self, reports: Sequence[attempts.Report]) -> None:
        """Arguments that one worker refuses wait for another if this queue's own definition takes them."""
        unfit = {report.job_id: report for report in reports if report.unfit}
        if not (unfit and self.definitions.by_kind):
            return
        for job_id, kind, args in await self.store.read(args_of, list(unfit)):
            if job_id in unfit and (definition := self.definitions.by_kind.get(kind)):
                try:
                    definition.arguments.convert(payloads.parse(args.encode()))
                    unfit[job_id].news = "postponed"
                except InvalidJob:
                    unfit[job_id].news = "failed"  # retried, since this service may be the outdated one


def _submit_lists(tx: Transaction, lists: Sequence[list[Call]]) -> list[list[Answer | Refusal]]:
    answers = iter(submit(tx, [call for calls in lists for call in calls]))
    return [list(islice(answers, len(calls))) for calls in lists]


@asynccontextmanager
async def open_queue(
    settings: QueueSettings, definitions: Definitions, clock: Clock | None = None
) -> AsyncIterator[Queue]:
    """With a `clock`, time passes only when the caller says so, through `queue.timer`."""
    schedules = recurring.declared(definitions)
    async with open_database(settings.database_url) as database:
        store = Store(database, clock)
        timer = Timer(store, schedules, settings.retention_days * 86_400)
        await store.write(recurring.register, schedules, definitions)
        await timer.give_grace()
        queue = Queue(store, timer, definitions)
        loops = [queue.undelivered.keep_undoing()]
        if not clock:
            loops += [timer.keep_ticking(), timer.keep_house()]
        if store.postgresql:
            loops += [store.wakeups.announce(), store.wakeups.listen()]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            yield queue
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
