"""`current_job()`, and the exceptions with which a job steers its retries."""

import asyncio
import functools
import itertools
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol, Unpack

from opentelemetry.trace import Span

from bridge.errors import BridgeError
from bridge.exact_json import Number
from bridge.jobs.calls import Kind, SubmitOptions, call, message_of
from bridge.jobs.client.clients import Client
from bridge.jobs.policies import MAX_SECONDS
from bridge.jobs.running.child_jobs import ChildJobs
from bridge.jobs.wire import MAX_NOTE, Batch, Job, MemberResult, Submitted

_ROUNDING = 1e-6  # a sum of floats can pass 1 by a little
_RESULTS_AT_ONCE = 100


class PermanentError(Exception):
    """Raise it from a job to fail at once, with no further attempts."""


class RetryLater(Exception):
    """Raise it from a job to run that job again after `seconds`. It does not count as a failure."""

    def __init__(self, seconds: float | timedelta) -> None:
        given = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        self.seconds = _number(given, "RetryLater takes a number of seconds or a timedelta")
        if not 0 <= self.seconds <= MAX_SECONDS:
            raise ValueError(f"RetryLater takes a wait from 0 seconds to 100 years, not {self.seconds:g} s")
        super().__init__(self.seconds)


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

    _client: Client
    _source: "AttemptSource"
    _children: ChildJobs
    _on_progress: Callable[[float, str | None], None]

    @functools.cached_property
    def batch(self) -> OwnBatch | None:
        if self.batch_id is None:
            return None
        children = ChildJobs(self._client, self.job_id, self.correlation_id, self._source.span)
        return OwnBatch(self.batch_id, children, self._client)

    @property
    def cancelled(self) -> bool:
        """Whether this attempt must stop. Once the job has seen that, its return is not a success."""
        self._source.knows_it_must_stop = self._source.must_stop
        return self._source.knows_it_must_stop

    def report_progress(self, fraction: float, note: str | None = None) -> None:
        """Sets the job's `progress` at once. Raises `asyncio.CancelledError` if it is `cancelled`."""
        done = _number(fraction, "report_progress takes a number from 0 to 1")
        if not -_ROUNDING <= done <= 1 + _ROUNDING:
            raise ValueError(f"report_progress takes a number from 0 to 1, not {done:g}")
        self._on_progress(min(max(0.0, done), 1.0), None if note is None else str(note)[:MAX_NOTE])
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
        return self._children.publish(message, step)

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
        return await asyncio.to_thread(
            self.publish,
            destination,
            body,
            type=type,
            properties=properties,
            session_id=session_id,
            step=step,
        )

    def batch_results(self) -> Iterator[MemberResult]:
        """In a batch's callback, the outcome of each of its jobs. Pages are fetched as they are needed."""
        if self.callback_of is None:
            raise BridgeError("batch_results() works only in a job that is the callback of a batch")
        return self._client.batch_results(self.callback_of.batch_id)

    async def batch_results_async(self) -> AsyncIterator[MemberResult]:
        """`batch_results`, for `async for`."""
        results = self.batch_results()
        while some := await asyncio.to_thread(lambda: list(itertools.islice(results, _RESULTS_AT_ONCE))):
            for result in some:
                yield result


class AttemptSource(Protocol):
    """A claimed job, as a worker holds it."""

    json: bytes
    span: Span
    must_stop: bool
    knows_it_must_stop: bool

    @property
    def labels(self) -> Mapping[str, object]:
        """What its log lines carry."""


OnProgress = Callable[[Any, float, str | None], None]  # takes the `AttemptSource`, the fraction and the note


class _SentNumber(Number):
    """A `Decimal` is made from a number's `str`, by pydantic too, and so gets the digits that were sent."""

    def __str__(self) -> str:
        return self.text


@dataclass
class RunningAttempt:
    """Most jobs never ask for `current_job()`, so its JSON is read only when one does."""

    source: AttemptSource
    client: Client
    on_progress: OnProgress

    @functools.cached_property
    def job(self) -> RunningJob:
        job = RunningJob.model_validate_json(self.source.json)
        if job.calls:
            job.calls = json.loads(self.source.json, parse_float=_SentNumber)["calls"]
        job._client, job._on_progress = self.client, functools.partial(self.on_progress, self.source)
        job._source = self.source
        job._children = ChildJobs(self.client, f"{job.job_id}:child", job.correlation_id, self.source.span)
        return job


running: ContextVar[RunningAttempt] = ContextVar("running")


def current_job() -> RunningJob:
    """The job that a worker is running in this thread or task."""
    try:
        return running.get().job
    except LookupError:
        raise BridgeError("current_job() works only inside a job that a worker is running") from None


def _number(value: object, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | Real | Decimal):
        raise TypeError(f"{expected}, not {type(value).__name__}")
    return float(value)
