"""The message on the bus that carries an event."""

from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageProperties

from bridge import exact_json
from bridge.drain.events.event import Event
from bridge.jobs.messages import fits_a_session_id

_FILTERABLE = ("correlation_id", "status", "error_code")


def message_for(event: Event) -> AmqpAnnotatedMessage:
    """A ServiceBusMessage would give the same bytes, and make sending two fifths more costly."""
    body = event.as_json()
    properties = AmqpMessageProperties(
        content_type="application/json",
        # Duplicate detection then drops a repeat after a crash, and lets the answer to a resend through.
        message_id=event.key,
        correlation_id=event.correlation,
        # The session id. An entity with sessions needs one, and a partitioned one keeps order by it.
        group_id=event.correlation if fits_a_session_id(event.correlation) else event.id,
        subject=event.status,
    )
    filterable = {name: value for name in _FILTERABLE if (value := body[name])}
    return AmqpAnnotatedMessage(
        data_body=exact_json.dumps(body), properties=properties, application_properties=filterable
    )
