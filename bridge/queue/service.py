"""Assembles the queue, and runs the operations that need more than a single read or write."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice

from bridge.audit import Operator
from bridge.jobs.wire import MAX_REQUEST_BYTES
from bridge.queue.background.clock_watch import ClockWatch, extend_leases
from bridge.queue.background.due_work import DueWork
from bridge.queue.background.outdated_jobs import OutdatedJobs
from bridge.queue.background.timer import Timer
from bridge.queue.background.undelivered import UndeliveredClaims
from bridge.queue.checking.checker import Checker, open_checker
from bridge.queue.domain import batches, operations, recurring, signals, steps
from bridge.queue.domain.consequences import apply_consequences
from bridge.queue.domain.reports import AttemptReport
from bridge.queue.domain.submit import Answer, submit
from bridge.queue.domain.validation import Definitions, PreparedCall
from bridge.queue.domain.work import WorkAnswer, WorkCall, work
from bridge.queue.errors import ApiError
from bridge.queue.faults import TIMER_FAILED, Faults
from bridge.queue.settings import QueueSettings
from bridge.queue.spans import SubmitSpans
from bridge.queue.storage.audit_trail import AuditedAction
from bridge.queue.storage.filters import next_seq
from bridge.queue.storage.opening import backend_of, open_database
from bridge.queue.storage.reading import args_of
from bridge.queue.storage.store import Store
from bridge.queue.storage.transaction import Clock, Transaction
from bridge.queue.storage.wakeups import Poll
from bridge.queue.timings import USUAL_TIMINGS, Timings
from bridge.tracing.spans import has_provider

_SMALL_SUBMIT = (100, MAX_REQUEST_BYTES // 256)  # jobs and bytes; only these share a transaction


class QueueService:
    def __init__(
        self, store: Store, timer: Timer, checker: Checker, faults: Faults, timings: Timings
    ) -> None:
        self.store, self.timer, self.checker, self.faults = store, timer, checker, faults
        self.definitions = checker.definitions
        self.undelivered = UndeliveredClaims(store, faults)
        self.spans = SubmitSpans() if has_provider() else None
        self._submit = store.grouped(_submit_lists)
        self._work = store.grouped(work)
        self.answer_steps = store.grouped(steps.answer)
        self.signal = store.grouped(signals.send)
        self.prove_writable = store.grouped(_prove_writable)
        self._stopping, self._poll_every = False, timings.poll_every

    def stop_waiting(self) -> None:
        """Ends every long poll now, and lets no new one wait."""
        self._stopping = True
        self.store.wakeups.wake_all()

    def submit(self, calls: list[PreparedCall]) -> Awaitable[list[Answer | ApiError]]:
        return self.spans.around_calls(calls, self._store_calls) if self.spans else self._store_calls(calls)

    async def _store_calls(self, calls: list[PreparedCall]) -> list[Answer | ApiError]:
        if len(calls) <= _SMALL_SUBMIT[0] and sum(len(call.args) for call in calls) <= _SMALL_SUBMIT[1]:
            return await self._submit(calls)
        return await self.store.write(submit, calls)

    async def work(self, call: WorkCall, hung_up: Callable[[], Awaitable[object]]) -> WorkAnswer:
        """`hung_up` returns if the caller disconnects. Claims that do not reach the caller are undone."""
        request = call.request
        self.timer.workers_seen.add(request)
        self.undelivered.add_unanswered(request.unanswered or ())
        await self._check_unfit(call.reports)
        if request.leaving:
            await self.timer.workers_seen.sign_off(request.worker)
        if not request.claim:
            return await self._work(call) if call.reports or not request.asks else WorkAnswer([])
        gone, delivered = asyncio.ensure_future(hung_up()), False
        try:
            answer = await (self._long_poll(call, gone) if request.wait else self._work(call))
            delivered = not (gone.done() and answer.jobs)
            if delivered and answer.jobs and request.call_id:
                self.undelivered.remember(request.call_id, call.claimed)
            return answer
        finally:
            gone.cancel()
            if not delivered:
                self.undelivered.add(call.claimed)

    async def _check_unfit(self, reports: Sequence[AttemptReport]) -> None:
        """If a worker refuses arguments that this queue accepts, the job waits for another worker."""
        unfit = {report.job_id: report for report in reports if report.unfit}
        if not (unfit and self.definitions.by_kind):
            return
        stored = await self.store.read(args_of, list(unfit))
        calls = {job_id: (kind, args) for job_id, kind, args in stored if kind in self.definitions.by_kind}
        for job_id, keys in zip(calls, await self.checker.keys(list(calls.values())), strict=True):
            if job_id in unfit:
                # One that is refused here too is still retried, since this service may be the outdated one.
                refused = isinstance(keys, ApiError) and keys.status == 422
                unfit[job_id].event = "failed" if refused else "postponed"

    async def _long_poll(self, call: WorkCall, gone: asyncio.Future[object]) -> WorkAnswer:
        """Claims until it gets a job or time is up. A worker that has lost a job is answered at once."""
        deadline = time.monotonic() + call.request.wait
        with self.store.wakeups.watch(call.request) as poll:
            gone.add_done_callback(lambda _: poll.woken.set())
            answer = await self._work(call)
            while (
                not (answer.jobs or answer.lost)
                and await self._wait(poll, deadline, answer)
                and not gone.done()
            ):
                self.timer.workers_seen.add(call.request)
                answer = await self._work(WorkCall(call.request, call.claimed))
            poll.got_jobs = bool(answer.jobs)
            return answer

    async def _wait(self, poll: Poll, deadline: float, last: WorkAnswer) -> bool:
        """Sleeps until it is worth claiming again. Returns False if the long poll is over."""
        left = deadline - time.monotonic()
        if left <= 0 or self._stopping:
            return False
        check_in = min(self._poll_every, max(last.next_offer_in, 0.001)) if poll.is_first else left
        was_woken = await poll.sleep(min(left, check_in))
        return (was_woken or poll.is_first) and not self._stopping

    def unenforced(self, declared: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Returns, by kind, the options that a worker's module declares and this queue's does not."""
        known = {kind: each.declared for kind, each in self.definitions.by_kind.items()}
        return {
            kind: missing
            for kind, options in declared.items()
            if (missing := [name for name in options if name not in known.get(kind, ())])
        }

    async def clear(self, queue: str, operator: Operator) -> int:
        """Cancels a queue's pending jobs, but not those that arrive meanwhile, such as batch callbacks."""
        action = AuditedAction(operator, "clear", f"queue {queue}")
        before, total = await self.store.read(next_seq), 0
        while (cancelled := await self.store.write(operations.clear_some, queue, before, action)) is not None:
            total += cancelled
        return total

    async def cancel_batch(self, batch_id: str, operator: Operator) -> None:
        await self.store.write(batches.begin_cancelling, batch_id)
        before, action = None, AuditedAction(operator, "cancel", f"batch {batch_id}")
        while before := await self.store.write(operations.cancel_some_members, batch_id, before, action):
            pass


def _prove_writable(tx: Transaction, callers: Sequence[None]) -> Sequence[None]:
    """Makes the commit write to the disk, and leaves no trace. No queue has an empty name."""
    tx.sql.run("pause_queue", queue="")
    tx.sql.run("resume_queue", queue="")
    return callers


def _submit_lists(tx: Transaction, lists: Sequence[list[PreparedCall]]) -> list[list[Answer | ApiError]]:
    answers = iter(submit(tx, [call for calls in lists for call in calls]))
    return [list(islice(answers, len(calls))) for calls in lists]


@asynccontextmanager
async def open_queue(
    settings: QueueSettings,
    definitions: Definitions,
    clock: Clock | None = None,
    timings: Timings = USUAL_TIMINGS,
) -> AsyncIterator[QueueService]:
    """With a `clock`, the timer's loops are not started, and the caller runs the due work itself."""
    schedules, faults = recurring.declared(definitions), Faults(timings.monotonic)
    backend = backend_of(settings.database_url)
    async with (
        open_database(settings.database_url) as database,
        open_checker(definitions, timings) as checker,
    ):
        store = Store(database, backend, clock, apply_consequences, timings)
        due = DueWork(store, schedules, settings.retention_days * 86_400)
        timer = Timer(store, ClockWatch(store, schedules, timings.monotonic), due, faults)
        await store.write(recurring.register, schedules, definitions)
        outdated = OutdatedJobs(store, checker)
        await outdated.update_all()
        await store.write(extend_leases)
        queue = QueueService(store, timer, checker, faults, timings)
        loops: list[tuple[str, Callable[[], Awaitable[None]]]] = [
            ("undo_failed", queue.undelivered.keep_undoing)
        ]
        if not clock:
            loops += [(TIMER_FAILED, timer.keep_ticking), ("cleanup_failed", timer.keep_cleaning_up)]
        if definitions.by_kind and not clock:
            loops += [("applying_limits_failed", outdated.keep_catching_up)]
        loops += [
            ("wakeups_failed", partial(loop, database, store.wakeups, timings))
            for loop in backend.wakeup_loops
        ]
        tasks = [asyncio.create_task(faults.keep_running(*loop)) for loop in loops]
        try:
            yield queue
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
