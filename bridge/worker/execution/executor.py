"""Runs one attempt, from its hooks and arguments to its report. It needs no supervisor and no process."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any

from bridge import exact_json
from bridge.jobs.arguments import decimal_digits
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.results import PLAIN_JSON, ResultType
from bridge.jobs.declaring.definition import JobDefinition
from bridge.jobs.declaring.hooks import AroundHook
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.running.running_job import RunningAttempt, current_job, running
from bridge.worker.execution import around_hooks, outcomes
from bridge.worker.execution.around_hooks import OnLoop
from bridge.worker.execution.attempt_spans import AttemptSpans
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report, Ticket


class _UnfitArguments(Exception):
    pass


class JobExecutor:
    """Whatever a job raises becomes its report. Only `CancelledError` is left to the caller."""

    def __init__(
        self, definitions: Mapping[str, JobDefinition], hooks: Sequence[AroundHook], worker: WorkerAccess
    ) -> None:
        self.definitions, self.spans = definitions, AttemptSpans()
        self._hooks, self._worker = hooks, dataclasses.replace(worker, result_type_of=self._result_type_of)

    def run(self, job: JobToRun, on_loop: OnLoop) -> Report:
        """Runs a plain job in this thread, which must not be the event loop's."""
        if not (job.traceparent or self.spans.tracer):
            return self._run(job, on_loop)
        with self.spans.around(job):
            return self.spans.end(self._run(job, on_loop))

    def run_async(self, job: JobToRun) -> Coroutine[Any, Any, Report]:
        """Runs an async job in the task that awaits it."""
        return self._run_async_traced(job) if job.traceparent or self.spans.tracer else self._run_async(job)

    async def _run_async_traced(self, job: JobToRun) -> Report:
        with self.spans.around(job):
            return self.spans.end(await self._run_async(job))

    def _run(self, job: JobToRun, on_loop: OnLoop) -> Report:
        token = running.set(RunningAttempt(job, self._worker))
        try:
            call = functools.partial(_call_plain, self._bind(job), job.ticket, on_loop)
            result = self._call_inside_hooks(job, call, on_loop) if self._hooks else call()
            return outcomes.of_result(job, result)
        except BaseException as error:
            return _report_of(error, job)
        finally:
            running.reset(token)

    async def _run_async(self, job: JobToRun) -> Report:
        token = running.set(RunningAttempt(job, self._worker))
        try:
            call = self._bind(job)
            result = await (self._await_inside_hooks(job, call) if self._hooks else call())
            return outcomes.of_result(job, result)
        except BaseException as error:
            return _report_of(error, job)
        finally:
            running.reset(token)

    def _call_inside_hooks(self, job: JobToRun, call: Callable[[], object], on_loop: OnLoop) -> object:
        result = None
        with contextlib.ExitStack() as entered:
            for hook in self._hooks:
                if inspect.isasyncgenfunction(hook):
                    entered.enter_context(around_hooks.held_on_loop(hook, current_job(), on_loop))
                else:
                    entered.enter_context(around_hooks.plain(hook, current_job()))
            with _clean_exit_returns(job):
                result = call()
        return result

    async def _await_inside_hooks(self, job: JobToRun, call: Callable[[], Any]) -> object:
        result = None
        async with contextlib.AsyncExitStack() as entered:
            for hook in self._hooks:
                if inspect.isasyncgenfunction(hook):
                    await entered.enter_async_context(around_hooks.awaited(hook, current_job()))
                else:
                    entered.enter_context(around_hooks.plain(hook, current_job()))
            with _clean_exit_returns(job):
                result = await call()
        return result

    def _result_type_of(self, kind: str) -> ResultType:
        return self.definitions[kind].result_type if kind in self.definitions else PLAIN_JSON

    def _bind(self, job: JobToRun) -> Callable[[], Any]:
        definition = self.definitions[job.kind]
        args = job.args
        if definition.arguments.needs_exact_numbers:
            args = exact_json.loads_exact(job.json)["args"]
        elif decimal_digits.LONG_WHOLE_NUMBER.search(job.json):
            args = decimal_digits.with_whole_numbers(exact_json.loads_exact(job.json)["args"])
        try:
            return functools.partial(definition.function, **definition.arguments.convert(args))
        except InvalidJob as error:
            raise _UnfitArguments(str(error)) from None


def _call_plain(call: Callable[[], object], ticket: Ticket, on_loop: OnLoop) -> object:
    """An async function under a plain decorator looks plain until it is called."""
    if inspect.iscoroutine(result := call()):
        result, error = on_loop(around_hooks.caught(result), ticket).result()
        if error is not None:
            raise error
    return result


@contextlib.contextmanager
def _clean_exit_returns(job: JobToRun) -> Iterator[None]:
    """A hook must see a wait or `sys.exit(0)` as a return, or it would roll back the job's work."""
    try:
        yield
    except BaseException as error:
        if not outcomes.is_clean_exit(error):
            raise
    finally:
        job.returned = True


def _report_of(error: BaseException, job: JobToRun) -> Report:
    if isinstance(error, asyncio.CancelledError):
        raise error
    if isinstance(error, _UnfitArguments):
        return outcomes.of_unfit_arguments(job, str(error))
    return outcomes.of_exception(job, error)
