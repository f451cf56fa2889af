"""The span of each submit. A job stores that span's context, so its attempts are the span's children."""

from collections.abc import Awaitable, Callable

from opentelemetry.trace import Span

from bridge.queue.domain.submit import Answer
from bridge.queue.domain.validation import PreparedCall
from bridge.queue.errors import ApiError
from bridge.tracing import spans
from bridge.tracing.trace_context import TraceContext

Answers = list[Answer | ApiError]


class SubmitSpans:
    def __init__(self) -> None:
        self._tracer = spans.MessagingTracer("send", spans.OUR_QUEUE)

    async def around_calls(
        self, calls: list[PreparedCall], store: Callable[[list[PreparedCall]], Awaitable[Answers]]
    ) -> Answers:
        """Each call of a bulk has a span of its own, because each may belong to another trace."""
        started = [self._start(call) for call in calls]
        for call, span in zip(calls, started, strict=True):
            call.trace = spans.context_of(span, call.trace)
        with spans.ending_on_error(*started):
            answers = await store(calls)
        for span, answer in zip(started, answers, strict=True):
            if isinstance(answer, ApiError):
                spans.end(span, {}, str(answer.status))
            else:
                spans.end(span, {"messaging.message.id": answer.job_id, "sbridge.outcome": answer.outcome})
        return answers

    async def around_batch(
        self, parent: TraceContext, create: Callable[[TraceContext], Awaitable[str]]
    ) -> str:
        """A batch has one span, which keeps its jobs and callbacks in one trace."""
        span = self._tracer.start("batch", parent, {})
        with spans.ending_on_error(span):
            batch_id = await create(spans.context_of(span, parent))
        spans.end(span, {"sbridge.batch.id": batch_id})
        return batch_id

    def _start(self, call: PreparedCall) -> Span:
        job = call.request
        attributes = spans.job_attributes(job.kind, job.queue, call.correlation_id, job.batch_id)
        return self._tracer.start(job.kind, call.trace, attributes)
