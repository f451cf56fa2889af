"""Starts and ends spans with the process's tracer provider, whoever has set it.

An attribute is an id, a name or a count. It is never a body, an argument, a result or an exception's text.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from bridge.tracing.trace_context import NO_TRACE, TraceContext

Attributes = Mapping[str, str | int | None]  # those that are None are left out

OUR_QUEUE = {"messaging.system": "sbridge"}

_PROPAGATOR = TraceContextTextMapPropagator()
_KINDS = {"send": SpanKind.PRODUCER, "process": SpanKind.CONSUMER}


def has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class MessagingTracer:
    """Makes spans by the messaging conventions. `common` are the attributes that all of them have."""

    def __init__(self, operation: str, common: Attributes) -> None:
        self._tracer, self._operation = trace.get_tracer("servicebus-bridge"), operation
        named = {"messaging.operation.name": operation, "messaging.operation.type": operation}
        self._common = _given({**named, **common})

    def start(
        self,
        subject: str,
        parent: TraceContext,
        attributes: Attributes,
        links: Iterable[str] = (),
        start_time: int | None = None,
    ) -> Span:
        """With no parent it starts a trace, whatever span is current. Each link is a `traceparent`."""
        return self._tracer.start_span(
            f"{self._operation} {subject}",
            trace.set_span_in_context(remote(parent), context.Context()),
            _KINDS[self._operation],
            self._common | _given(attributes),
            [Link(remote(TraceContext(each)).get_span_context()) for each in links],
            start_time,
        )


def job_attributes(kind: str, queue: str, correlation_id: str | None, batch_id: str | None) -> Attributes:
    return {
        "messaging.destination.name": queue,
        "messaging.message.conversation_id": correlation_id,
        "sbridge.job.kind": kind,
        "sbridge.batch.id": batch_id,
    }


def end(span: Span, attributes: Attributes, error_type: str | None = None) -> None:
    span.set_attributes(_given({**attributes, "error.type": error_type}))
    if error_type:
        span.set_status(trace.StatusCode.ERROR)
    span.end()


@contextlib.contextmanager
def ending_on_error(*started: Span) -> Iterator[None]:
    """OpenTelemetry's own context managers would record the exception's text, which may quote an argument."""
    try:
        yield
    except BaseException as error:
        for span in started:
            end(span, {}, type(error).__name__)
        raise


def remote(parent: TraceContext) -> Span:
    """Stands for another process's span. While it is current, its context is passed on unchanged."""
    return trace.get_current_span(_PROPAGATOR.extract(parent.headers()))


def context_of(span: Span, otherwise: TraceContext = NO_TRACE) -> TraceContext:
    """A provider that is disabled gives spans that have no context."""
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers, trace.set_span_in_context(span))
    return TraceContext(**headers) if headers else otherwise


def current_context() -> TraceContext:
    return context_of(trace.get_current_span())


def current_span(otherwise: Span) -> Span:
    current = trace.get_current_span()
    return current if current.get_span_context().is_valid else otherwise


class CurrentSpan:
    """Makes a span current inside a `with` block. Unlike `trace.use_span`, it records nothing."""

    def __init__(self, span: Span) -> None:
        self._span = span

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)


def _given(attributes: Attributes) -> dict[str, str | int]:
    return {name: value for name, value in attributes.items() if value is not None}
