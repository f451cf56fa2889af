"""Calls users' functions in a child process: plain ones in a thread each, async ones on one event loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import math
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import msgspec
import structlog

from bridge.jobs import exact
from bridge.jobs.arguments import InvalidJob
from bridge.jobs.client import Client
from bridge.jobs.definition import JobDefinition
from bridge.jobs.running import PermanentError, RunningAttempt, running
from bridge.worker import reports
from bridge.worker.job_loop import JobLoop
from bridge.worker.messages import Run
from bridge.worker.reports import Report, Ticket

log = structlog.get_logger()

_OVERLOAD_SECONDS = 10


class _JobToRun(msgspec.Struct):
    """The fields of a `wire.Job` that are needed to call its function, and what the supervisor adds."""

    job_id: str
    attempt: int
    kind: str
    args: dict[str, Any]
    started_at: datetime
    json: bytes = b""
    start_by: float | None = None

    @property
    def ticket(self) -> Ticket:
        return Ticket(self.job_id, self.attempt)


_DECODER = msgspec.json.Decoder(_JobToRun)


class _NotCalled(Exception):
    def __init__(self, report: Report) -> None:
        self.report = report


class Runner:
    """`on_end` is called with each attempt's report, in the thread that ran it."""

    def __init__(
        self,
        definitions: Mapping[str, JobDefinition],
        threads: int,
        client: Client,
        on_end: Callable[[Report], None],
    ) -> None:
        self._definitions, self._client, self._on_end = definitions, client, on_end
        self._threads = ThreadPoolExecutor(threads, "job")
        self._late_since = self._late_at = -math.inf
        self.loop = JobLoop()

    def start(self, order: Run) -> None:
        awaited = {}
        for json, start_by in order.jobs:
            job = _DECODER.decode(json)
            job.json, job.start_by = json, start_by
            if self._definitions[job.kind].is_async:
                awaited[job.ticket] = self._run_async(job, functools.partial(self._call, job))
            else:
                self._threads.submit(contextvars.copy_context().run, self._run_plain, job)
        if awaited:
            self.loop.start(awaited)

    async def _run_async(self, job: _JobToRun, call: Callable[[], Awaitable[object]]) -> None:
        ticket, cancels = job.ticket, self.loop.cancels
        try:
            report = reports.success(ticket, await call())
        except BaseException as error:
            # Cancelling one job also cancels a task that it awaits together with others.
            if isinstance(error, asyncio.CancelledError) and self.loop.cancels > cancels:
                report = reports.release(ticket)
            else:
                report = _report_of(error, job)
        await self.loop.finish(ticket)
        self._on_end(report)

    def _run_plain(self, job: _JobToRun) -> None:
        try:
            result = self._call(job)
            if inspect.iscoroutine(result):  # an async function under a plain decorator
                return self.loop.start({job.ticket: self._run_async(job, lambda: result)})
            report = reports.success(job.ticket, result)
        except BaseException as error:
            report = _report_of(error, job)
        return self._on_end(report)

    def _call(self, job: _JobToRun) -> Any:
        if job.start_by is not None and self._is_late(job.start_by):
            raise _NotCalled(reports.unstarted(job.ticket, job.started_at))
        definition = self._definitions[job.kind]
        args = exact.loads(job.json)["args"] if definition.arguments.needs_exact_numbers else job.args
        try:
            values = definition.arguments.convert(args)
        except InvalidJob as error:
            log.warning("job_arguments_unfit", kind=job.kind, **job.ticket._asdict(), cause=str(error))
            raise _NotCalled(reports.failure(job.ticket, str(error), retry=False, unfit=True)) from None
        running.set(RunningAttempt(job.json, self._client))
        return definition.function(**values)

    def _is_late(self, start_by: float) -> bool:
        """An overloaded process starts every job late. That keeps them apart too, so it need not refuse."""
        if (now := time.monotonic()) <= start_by:
            self._late_at = -math.inf
            return False
        if now > self._late_at + _OVERLOAD_SECONDS:
            self._late_since = now
        self._late_at = now
        return now < self._late_since + _OVERLOAD_SECONDS


def _report_of(error: BaseException, job: _JobToRun) -> Report:
    if isinstance(error, _NotCalled):
        return error.report
    ticket, name = job.ticket, type(error).__name__
    if isinstance(error, SystemExit) and error.code in (0, None):
        return reports.success(ticket, None)
    # The exception's text may quote the arguments, so it goes to the queue and not to the log.
    frames = "".join(traceback.format_tb(error.__traceback__)[1:])
    log.warning("job_failed", kind=job.kind, **ticket._asdict(), error=name, traceback=frames)
    text = name
    with contextlib.suppress(Exception):  # even `__str__` is the user's code
        text = str(error) or name
    if isinstance(error, PermanentError):
        return reports.failure(ticket, text, error_type=PermanentError.__name__, retry=False)
    report = reports.failure(ticket, text, error_type=name[:256])
    report.is_timeout = any("Timeout" in each.__name__ for each in type(error).__mro__)
    return report
