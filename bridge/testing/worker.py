"""A worker that runs one attempt at a time, when a test asks for it."""

import asyncio
import contextvars
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from bridge.errors import BridgeError
from bridge.jobs.client.clients import Client
from bridge.jobs.client.connection import QueueError
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.hooks import Hooks
from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.running.running_job import RunningJob
from bridge.jobs.status import Status
from bridge.jobs.wire import Job, Progress
from bridge.jobs.work import Finished
from bridge.testing.service import InProcessService
from bridge.testing.threads import in_new_thread, running_loop
from bridge.testing.timeouts import Deadline, Overdue
from bridge.worker import reports
from bridge.worker.execution import integrations, outcomes, tracebacks
from bridge.worker.execution.around_hooks import caught
from bridge.worker.execution.executor import JobExecutor
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.execution.process_hooks import ProcessHooks
from bridge.worker.reports import Report, Ticket, after_refusal


class _Reply(msgspec.Struct):
    jobs: list[msgspec.Raw]
    answers: list[msgspec.Raw] = []


_DECODER = msgspec.json.Decoder(_Reply)


@dataclass(frozen=True)
class AttemptRecord:
    """One attempt that a test ran."""

    job: Job  # as the queue had it just after the attempt
    exception: BaseException | None  # what failed the attempt; `RetryLater` and a wait do not
    progress: list[Progress]  # every report, although the queue keeps only the last


class InProcessWorker:
    """Async jobs and hooks run on `loop`. Plain ones run in the thread that calls."""

    def __init__(
        self,
        definitions: Mapping[str, JobDefinition],
        hooks: Hooks,
        service: InProcessService,
        loop: asyncio.AbstractEventLoop,
        timeouts: bool,
    ) -> None:
        self._service, self.loop, self._timeouts = service, loop, timeouts
        self.hooks = ProcessHooks(hooks, loop)
        self._client = Client(transport=service)
        around = [self._keep_exception, *hooks.around]
        self._executor = JobExecutor(
            definitions, around, WorkerAccess(self._client, self._keep_progress, self._ask)
        )
        # A job that waits for another job moves the clock, and its lease must outlast that.
        self._terms = {"worker": "test", "kinds": list(definitions), "lease": MAX_SECONDS}
        self._raised: dict[Ticket, BaseException] = {}
        self._progress: dict[Ticket, list[Progress]] = {}

    def claim(self) -> JobToRun | None:
        claimed = self._work(claim=1).jobs
        return JobToRun.read(bytes(claimed[0])) if claimed else None

    def run(self, job: JobToRun) -> AttemptRecord:
        """Runs the attempt and reports it."""
        report, raised = self._attempt(job)
        progress = self._progress.pop(job.ticket, [])
        self._report(report, progress)
        after = self._client.get(job.job_id)
        if raised and not isinstance(raised, Exception | SystemExit | asyncio.CancelledError):
            raise raised  # Ctrl-C and `pytest.fail` are meant for the test, and `Overdue` for a waiting job
        finished = Finished.model_validate_json(report.json) if report.field == "finished" else None
        if (
            not finished
            or finished.waits
            or finished.retry_after is not None
            or (report.ok and after.status != Status.FAILED)
        ):
            return AttemptRecord(after, None, progress)
        return AttemptRecord(after, raised or BridgeError(f"job {job.kind}: {after.error}"), progress)

    def _attempt(self, job: JobToRun) -> tuple[Report, BaseException | None]:
        timeout = Job.model_validate_json(job.json).timeout if self._timeouts else None
        deadline, started = Deadline(timeout), self._service.now
        try:
            report = self._context_for_job().run(self._execute, job, deadline)
        except (asyncio.CancelledError, Overdue) as error:
            report = outcomes.of_exception(job, error)
            self._raised.setdefault(job.ticket, error)
        raised = self._raised.pop(job.ticket, None)
        if timeout is None or not (deadline.passed or self._service.now - started > timeout):
            return report, raised
        late = TimeoutError(reports.timeout_text(timeout)).with_traceback(
            raised.__traceback__ if raised else None
        )
        return reports.failure(job.ticket, str(late), traceback=tracebacks.in_full(late)), late

    def _context_for_job(self) -> contextvars.Context:
        """The caller's variables over the hooks'. A thread of the test's own has none of the hooks'."""
        context = self.hooks.context.copy()
        for variable, value in contextvars.copy_context().items():
            context.run(variable.set, value)
        return context

    def _report(self, report: Report, progress: list[Progress]) -> None:
        last = [
            msgspec.Raw(reports.progress(report.ticket, each.fraction, each.note)) for each in progress[-1:]
        ]
        try:
            self._work(**{report.field: [msgspec.Raw(report.json)]}, progress=last)
        except QueueError as error:
            if error.transient or not report.ok:
                raise
            self._report(after_refusal([report], error)[0], progress)

    def _execute(self, job: JobToRun, deadline: Deadline) -> Report:
        if running_loop():  # a worker never runs a plain job in an event loop's thread
            return in_new_thread(lambda: self._execute(job, deadline)).result()
        if not self._executor.definitions[job.kind].is_async:
            return self._execute_plain(job, deadline)
        attempt = caught(deadline.call_async(self._executor.run_async(job)))
        ended = self._with_django(attempt) if integrations.uses_django() else self._on_loop(attempt).result()
        report, cancel = ended
        if cancel:
            raise cancel
        return cast(Report, report)

    def _execute_plain(self, job: JobToRun, deadline: Deadline) -> Report:
        """An async function under a plain decorator runs on the loop, and must not outlive its timeout."""
        with ExitStack() as cancels:

            def on_loop(coroutine: Coroutine[Any, Any, Any], _ticket: Ticket | None) -> Future[Any]:
                cancels.callback((future := self._on_loop(coroutine)).cancel)
                return future

            return deadline.call(lambda: self._executor.run(job, on_loop))

    def _with_django(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Django runs the coroutine's queries in this thread, and so inside the test's transaction."""
        from asgiref.sync import AsyncToSync

        async def with_queries_in(this_thread: object) -> Any:
            AsyncToSync.executors.current = this_thread  # asgiref passes it only to loops of its own
            return await coroutine

        async def on_jobs_loop() -> Any:
            return await asyncio.wrap_future(self._on_loop(with_queries_in(AsyncToSync.executors.current)))

        return AsyncToSync(on_jobs_loop)()

    def _on_loop(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def _keep_exception(self, job: RunningJob) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._raised[Ticket(job.job_id, job.attempt)] = error
            raise

    def _keep_progress(self, job: JobToRun, fraction: float, note: str | None) -> None:
        self._progress.setdefault(job.ticket, []).append(Progress(fraction=fraction, note=note))

    def _ask(self, json: bytes) -> Future[bytes]:
        answer = Future[bytes]()
        answer.set_result(bytes(self._work(asks=[msgspec.Raw(json)]).answers[0]))
        return answer

    def _work(self, **fields: object) -> _Reply:
        return self._service.work(self._terms | fields, _DECODER.decode)
