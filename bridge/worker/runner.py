"""Calls users' functions in a child process: plain ones in a thread each, async ones on one event loop."""

import contextlib
import contextvars
import inspect
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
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
from bridge.worker.reports import Report, Ticket

log = structlog.get_logger()


class _Call(msgspec.Struct):
    """The fields of a `wire.Job` that are needed to call its function."""

    job_id: str
    attempt: int
    kind: str
    args: dict[str, Any]


_CALL_DECODER = msgspec.json.Decoder(_Call)


class _Unfit(Exception):
    """The arguments do not fit the signature. The text names the field, and never its value."""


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
        self.loop = JobLoop()

    def start(self, claimed: list[bytes]) -> None:
        awaited = {}
        for json in claimed:
            job = _CALL_DECODER.decode(json)
            ticket = Ticket(job.job_id, job.attempt)
            if self._definitions[job.kind].is_async:
                awaited[ticket] = self._run_async(ticket, job, json)
            else:
                self._threads.submit(contextvars.Context().run, self._run_plain, ticket, job, json)
        if awaited:
            self.loop.start(awaited)

    async def _run_async(self, ticket: Ticket, job: _Call, json: bytes) -> None:
        try:
            report = reports.success(ticket, await self._call(job, json))
        except BaseException as error:
            report = _report_of(error, ticket, job, logged=not self.loop.was_cancelled(ticket))
        await self.loop.finish(ticket)
        self._on_end(report)

    def _run_plain(self, ticket: Ticket, job: _Call, json: bytes) -> None:
        try:
            result = self._call(job, json)
            if inspect.iscoroutine(result):  # an async function under a plain decorator
                result = self.loop.run(result)
            report = reports.success(ticket, result)
        except BaseException as error:
            report = _report_of(error, ticket, job)
        self._on_end(report)

    def _call(self, job: _Call, json: bytes) -> Any:
        definition = self._definitions[job.kind]
        args = exact.loads(json)["args"] if definition.arguments.needs_exact_numbers else job.args
        try:
            values = definition.arguments.convert(args)
        except InvalidJob as error:
            raise _Unfit(error) from None
        running.set(RunningAttempt(json, self._client))
        return definition.function(**values)


def _report_of(error: BaseException, ticket: Ticket, job: _Call, *, logged: bool = True) -> Report:
    if isinstance(error, SystemExit) and error.code in (0, None):
        return reports.success(ticket, None)
    if isinstance(error, _Unfit):
        log.warning("job_arguments_unfit", kind=job.kind, **ticket._asdict(), cause=str(error))
        return reports.failure(ticket, str(error), retry=False, unfit=True)
    name = type(error).__name__
    if logged:
        # The exception's text may quote the arguments, so it goes to the queue and not to the log.
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        log.warning("job_failed", kind=job.kind, **ticket._asdict(), error=name, traceback=frames)
    text = name
    with contextlib.suppress(Exception):  # even `__str__` is the user's code
        text = str(error) or name
    if isinstance(error, PermanentError):
        return reports.failure(ticket, text, error_type=PermanentError.__name__, retry=False)
    return reports.failure(ticket, text, error_type=name[:256])
