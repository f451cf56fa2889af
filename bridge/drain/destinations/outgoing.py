"""A published message as the queue hands it over, and as it goes on the bus."""

from typing import Any

from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageProperties
from msgspec import Raw, Struct

from bridge import exact_json
from bridge.drain.bus.sdk_internals.integers import encodable
from bridge.drain.domain.envelopes import ENVELOPES, Contents
from bridge.drain.settings import Destination
from bridge.tracing.trace_context import TraceContext


class _Args(Struct):
    type: str
    body: Raw  # never parsed, so no number changes
    properties: dict[str, Any]
    session_id: str | None


class Outgoing(Struct):
    job_id: str
    attempt: int
    args: _Args
    created_at: str
    correlation_id: str | None
    traceparent: str | None
    tracestate: str | None


def message_for(destination: Destination, outgoing: Outgoing) -> AmqpAnnotatedMessage:
    """Every send of it gives the same bytes, with the id of its job in the queue."""
    args, envelope = outgoing.args, ENVELOPES[destination.envelope]
    trace = TraceContext(outgoing.traceparent, outgoing.tracestate).headers()
    contents = Contents(
        outgoing.job_id,
        args.type,
        args.body,
        outgoing.created_at,
        destination.source,
        outgoing.correlation_id,
        trace,
        args.properties,
    )
    # Older .NET SDKs read only `Diagnostic-Id`.
    traced = trace | {"Diagnostic-Id": outgoing.traceparent} if trace else {}
    return AmqpAnnotatedMessage(
        data_body=exact_json.dumps(envelope.write(contents)),
        properties=AmqpMessageProperties(
            message_id=outgoing.job_id,
            subject=args.type,
            content_type=envelope.content_type,
            correlation_id=outgoing.correlation_id,
            group_id=args.session_id,
        ),
        application_properties={name: encodable(value) for name, value in (traced | args.properties).items()},
    )
