"""The span of each attempt. It is current while the job and its hooks run."""

import contextlib
import functools
import time
from collections.abc import Iterator

import msgspec
from opentelemetry.trace import Span

from bridge.tracing import spans
from bridge.tracing.trace_context import TraceContext
from bridge.worker.execution.job_to_run import JobToRun
from bridge.worker.reports import Report, Ticket


class _Unfinished(msgspec.Struct):
    """The fields of a `work.Finished` that quote nothing of the job's."""

    error_type: str | None = None
    retry_after: float | None = None
    waits: bool = False


class AttemptSpans:
    def __init__(self) -> None:
        self._open: dict[Ticket, Span] = {}

    @functools.cached_property
    def tracer(self) -> spans.MessagingTracer | None:
        """Made for the first job, because a startup hook may set the tracer provider."""
        return spans.MessagingTracer("process", spans.OUR_QUEUE) if spans.has_provider() else None

    @contextlib.contextmanager
    def around(self, job: JobToRun) -> Iterator[None]:
        """With tracing off, the submit's span is current, so that the job's own submits stay in the trace."""
        parent = TraceContext(job.traceparent, job.tracestate)
        if self.tracer:
            span = self.tracer.start(job.kind, parent, _attributes(job), job.trace_links)
            self._open[job.ticket] = span
            job.trace_id = spans.context_of(span, parent).trace_id
        else:
            span, job.trace_id = spans.remote(parent), parent.trace_id
        job.span = span
        try:
            with spans.CurrentSpan(span):
                yield
        except BaseException as error:
            self.fail(job.ticket, type(error).__name__)
            raise

    def end(self, report: Report) -> Report:
        if report.ok:
            self._end(report.ticket, "succeeded")
        elif (ending := msgspec.json.decode(report.json, type=_Unfinished)).retry_after is not None:
            self._end(report.ticket, "retry_later")
        elif ending.waits:
            self._end(report.ticket, "waiting")
        else:
            self.fail(report.ticket, ending.error_type or "_OTHER")
        return report

    def add_lost(self, job: JobToRun, seconds: float, outcome: str, error_type: str | None) -> None:
        """In the supervisor, replaces a span that was lost with its process, `seconds` after the claim."""
        if self.tracer:
            parent, began = TraceContext(job.traceparent, job.tracestate), time.time_ns() - int(seconds * 1e9)
            span = self.tracer.start(job.kind, parent, _attributes(job), job.trace_links, began)
            spans.end(span, {"sbridge.outcome": outcome}, error_type)

    def fail(self, ticket: Ticket, error_type: str) -> None:
        self._end(ticket, "failed", error_type)

    def _end(self, ticket: Ticket, outcome: str, error_type: str | None = None) -> None:
        if span := self._open.pop(ticket, None):  # a timeout ends it while the job still runs
            spans.end(span, {"sbridge.outcome": outcome}, error_type)


def _attributes(job: JobToRun) -> spans.Attributes:
    common = spans.job_attributes(job.kind, job.queue, job.correlation_id, job.batch_id)
    return {**common, "messaging.message.id": job.job_id, "sbridge.job.attempt": job.attempt}
