"""`current_job()`: what a job can read of itself, and do."""

import asyncio
import functools
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from bridge.errors import BridgeError
from bridge.exact_json import Number
from bridge.jobs.arguments.results import ResultType
from bridge.jobs.calls import Kind, call, message_of
from bridge.jobs.client.client_io import run_blocking
from bridge.jobs.client.clients import Client
from bridge.jobs.job_function import SubmitOptions
from bridge.jobs.running.attempt import AttemptSource, Awaiting, Blocking, WorkerAccess
from bridge.jobs.running.child_jobs import ChildJobs
from bridge.jobs.running.exceptions import number_of
from bridge.jobs.running.journal import Journal, Pending
from bridge.jobs.steps import Signal
from bridge.jobs.wire import MAX_NOTE, Batch, Job, JobRequest, MemberResult, Submitted

P = ParamSpec("P")
T = TypeVar("T")

_ROUNDING = 1e-6  # a sum of floats can pass 1 by a little
_RESULTS_AT_ONCE = 100


class OwnBatch:
    """The batch of a running job. It cannot finish before that job does."""

    def __init__(self, batch_id: str, children: ChildJobs, client: Client) -> None:
        self.batch_id, self._children, self._client = batch_id, children, client

    def add(
        self,
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Submitted:
        """Adds a job. What an earlier attempt of the running job added is not added again."""
        return self._children.submit(call(kind, args, **options), step, batch_id=self.batch_id)

    async def add_async(
        self,
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Submitted:
        """`add`, for async jobs."""
        return await asyncio.to_thread(self.add, kind, args, step=step, **options)

    def read(self) -> Batch:
        """Returns the batch with its current counts and its metadata."""
        return self._client.get_batch(self.batch_id)


class RunningJob(Job):
    """The job as it was claimed. Its methods work in any thread that it is passed to."""

    _source: AttemptSource
    _worker: WorkerAccess
    _children: ChildJobs
    _journal: Journal

    @functools.cached_property
    def batch(self) -> OwnBatch | None:
        if self.batch_id is None:
            return None
        children = ChildJobs(self._source, self._worker, self.job_id, self.correlation_id)
        return OwnBatch(self.batch_id, children, self._worker.client)

    @property
    def cancelled(self) -> bool:
        """Whether this attempt must stop. Once the job has seen that, its return is not a success."""
        self._source.knows_it_must_stop = self._source.must_stop
        return self._source.knows_it_must_stop

    def report_progress(self, fraction: float, note: str | None = None) -> None:
        """Sets the job's `progress` at once. Raises `asyncio.CancelledError` if it is `cancelled`."""
        done = number_of(fraction, "report_progress takes a number from 0 to 1")
        if not -_ROUNDING <= done <= 1 + _ROUNDING:
            raise ValueError(f"report_progress takes a number from 0 to 1, not {done:g}")
        note = None if note is None else str(note)[:MAX_NOTE]
        self._worker.on_progress(self._source, min(max(0.0, done), 1.0), note)
        if self.cancelled:
            raise asyncio.CancelledError

    def submit(
        self,
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Submitted:
        """As `Client.submit`, but what an earlier attempt of this job submitted is not submitted again.

        Name a `step` if the call may differ between attempts, as with the time or a random id in it.
        """
        return self._children.submit(call(kind, args, **options), step)

    async def submit_async(
        self,
        kind: Kind,
        args: Mapping[str, Any] | None = None,
        *,
        step: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Submitted:
        """`submit`, for async jobs."""
        return await asyncio.to_thread(self.submit, kind, args, step=step, **options)

    def publish(
        self,
        destination: str,
        body: Any,
        *,
        type: str,
        properties: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        step: str | None = None,
    ) -> Submitted:
        """Stores a message for a bridge to send to one of the routes file's `destinations`.

        As with `submit`, a retry stores nothing twice. Name a `step` if it may differ between attempts.
        """
        message = message_of(destination, body, type=type, properties=properties, session_id=session_id)
        return run_blocking(self._children.publish(Blocking, message, body, step))

    async def publish_async(
        self,
        destination: str,
        body: Any,
        *,
        type: str,
        properties: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        step: str | None = None,
    ) -> Submitted:
        """`publish`, for async jobs."""
        message = message_of(destination, body, type=type, properties=properties, session_id=session_id)
        return await self._children.publish(Awaiting, message, body, step)

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function and records its result. Later runs of the job get that, and do not call it."""
        bound = functools.partial(function, *args, **kwargs)
        result: T = run_blocking(self._journal.step(Blocking, name, bound, ResultType.of(function)))
        return result

    @overload
    def step_async(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]: ...
    @overload
    def step_async(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Pending[T]: ...
    def step_async(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step`, for async jobs. A plain function runs in a thread."""
        bound = functools.partial(function, *args, **kwargs)
        return self._journal.step(Awaiting, name, bound, ResultType.of(function))

    def result_of(self, child: JobRequest | Submitted, *, step: str | None = None) -> Any:
        """Waits for a `function.call(...)`, or for what `submit` returned. Raises `JobFailed`."""
        return run_blocking(self._journal.result_of(Blocking, child, step))

    async def result_of_async(self, child: JobRequest | Submitted, *, step: str | None = None) -> Any:
        """`result_of`, for async jobs."""
        return await self._journal.result_of(Awaiting, child, step)

    def wait_for(self, *names: str, timeout: float | timedelta | None = None) -> Signal | None:
        """Waits for the earliest signal of these names that the job has not taken. None means the timeout."""
        return run_blocking(self._journal.wait_for(Blocking, names, timeout))

    def wait_for_async(self, *names: str, timeout: float | timedelta | None = None) -> Pending[Signal | None]:
        """`wait_for`, for async jobs."""
        return self._journal.wait_for(Awaiting, names, timeout)

    def sleep(self, seconds: float | timedelta) -> None:
        """Waits for this long, without holding a worker."""
        run_blocking(self._journal.sleep(Blocking, seconds))

    def sleep_async(self, seconds: float | timedelta) -> Pending[object]:
        """`sleep`, for async jobs."""
        return self._journal.sleep(Awaiting, seconds)

    def batch_results(self) -> Iterator[MemberResult]:
        """In a batch's callback, the outcome of each of its jobs. Pages are fetched as they are needed."""
        if self.callback_of is None:
            raise BridgeError("batch_results() works only in a job that is the callback of a batch")
        return self._worker.client.batch_results(self.callback_of.batch_id)

    async def batch_results_async(self) -> AsyncIterator[MemberResult]:
        """`batch_results`, for `async for`."""
        results = self.batch_results()
        while some := await asyncio.to_thread(lambda: list(itertools.islice(results, _RESULTS_AT_ONCE))):
            for result in some:
                yield result


class _SentNumber(Number):
    """A `Decimal` is made from a number's `str`, by pydantic too, and so gets the digits that were sent."""

    def __str__(self) -> str:
        return self.text


@dataclass
class RunningAttempt:
    """Most jobs never ask for `current_job()`, so its JSON is read only when one does."""

    source: AttemptSource
    worker: WorkerAccess

    @functools.cached_property
    def job(self) -> RunningJob:
        job = RunningJob.model_validate_json(self.source.json)
        if job.calls:
            job.calls = json.loads(self.source.json, parse_float=_SentNumber)["calls"]
        children = ChildJobs(self.source, self.worker, f"{job.job_id}:child", job.correlation_id)
        job._source, job._worker, job._children = self.source, self.worker, children
        job._journal = Journal(self.source, self.worker, children)
        return job


running: ContextVar[RunningAttempt] = ContextVar("running")


def current_job() -> RunningJob:
    """The job that a worker is running in this thread or task."""
    try:
        return running.get().job
    except LookupError:
        raise BridgeError("current_job() works only inside a job that a worker is running") from None
