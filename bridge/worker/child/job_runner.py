"""Gives each attempt in a child process its place: a thread if it is plain, a task if it is async."""

import asyncio
import contextvars
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import Any, TypeVar

from bridge.worker import reports
from bridge.worker.child.event_loop import JobLoop
from bridge.worker.child.late_starts import LateStarts
from bridge.worker.child_protocol import Run
from bridge.worker.execution import integrations, outcomes, tracebacks
from bridge.worker.execution.executor import JobExecutor
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report, Ticket

T = TypeVar("T")


class Runner:
    """`on_end` is called with each attempt's report, in the thread that ran it."""

    def __init__(self, executor: JobExecutor, threads: int, on_end: Callable[[Report], None]) -> None:
        self._executor, self._on_end = executor, on_end
        self._threads = ThreadPoolExecutor(threads, "job")
        self._thread_ids: dict[Ticket, int] = {}
        self._late_starts = LateStarts()
        self.spans = executor.spans
        self.jobs: dict[Ticket, JobToRun] = {}  # those that have not ended
        self.loop = JobLoop(after_thread_call=integrations.close_django_connections)

    def start(self, order: Run) -> None:
        awaited = {}
        for json, start_by in order.jobs:
            job = JobToRun.read(json)
            self.jobs[ticket := job.ticket] = job
            if self._executor.definitions[job.kind].is_async:
                awaited[ticket] = self._as_task(self._run_async(job, start_by), ticket, self._end)
            else:
                self._threads.submit(contextvars.copy_context().run, self._run_plain, job, start_by)
        if awaited:
            self.loop.start(awaited)

    def on_loop(self, coroutine: Coroutine[Any, Any, T], ticket: Ticket | None) -> Future[T]:
        """Starts a coroutine that raises nothing. With a ticket, a cancel of that attempt reaches it."""
        outcome: Future[T] = Future()
        task = self._as_task(coroutine, ticket, outcome.set_result)
        if ticket:
            self.loop.start({ticket: task})
        else:
            self.loop.start_hook(task)
        return outcome

    def cancel(self, ticket: Ticket) -> None:
        """A task is cancelled. A thread finds out when its job asks, or reports progress."""
        if job := self.jobs.get(ticket):
            job.must_stop = True
        self.loop.cancel(ticket)

    def locate(self, ticket: Ticket) -> TracebackType | None:
        """Where the attempt's code is at this moment."""
        if frames := self.loop.waiting_frames(ticket):
            return tracebacks.of_stack(frames)
        thread_id = self.loop.thread_id if ticket in self.loop else self._thread_ids.get(ticket, 0)
        if innermost := sys._current_frames().get(thread_id):
            return tracebacks.of_stack([frame for frame, _ in traceback.walk_stack(innermost)][::-1])
        return None

    async def _as_task(
        self, coroutine: Coroutine[Any, Any, T], ticket: Ticket | None, on_end: Callable[[T], None]
    ) -> None:
        """Django's connections are closed after `finish`, when no cancel can interrupt that."""
        try:
            async with integrations.own_django_thread():
                outcome = await coroutine
                if ticket:
                    await self.loop.finish(ticket)
        finally:
            on_end(outcome)

    async def _run_async(self, job: JobToRun, start_by: float | None) -> Report:
        if start_by is not None and self._late_starts.refuses(start_by, time.monotonic()):
            return reports.unstarted(job.ticket, job.started_at)
        cancels = self.loop.cancels
        with integrations.own_sentry_scope():
            try:
                return await self._executor.run_async(job)
            except asyncio.CancelledError as error:
                return self._report_of_cancel(job, error, cancels)

    def _run_plain(self, job: JobToRun, start_by: float | None) -> None:
        if start_by is not None and self._late_starts.refuses(start_by, time.monotonic()):
            return self._end(reports.unstarted(job.ticket, job.started_at))
        cancels = self.loop.cancels
        self._thread_ids[ticket := job.ticket] = threading.get_ident()
        with integrations.own_sentry_scope():
            try:
                report = self._executor.run(job, self.on_loop)
            except asyncio.CancelledError as error:
                report = self._report_of_cancel(job, error, cancels)
        integrations.close_django_connections()
        del self._thread_ids[ticket]
        return self._end(report)

    def _report_of_cancel(self, job: JobToRun, error: BaseException, cancels_before: int) -> Report:
        """Cancelling one job also cancels a task that it awaits together with others."""
        if job.must_stop or self.loop.cancels > cancels_before:
            return reports.release(job.ticket)
        return outcomes.of_exception(job, error)

    def _end(self, report: Report) -> None:
        self.jobs.pop(report.ticket, None)
        self._on_end(report)
