"""Puts a burst's body template in the envelope that its route expects."""

import json

from bridge.drain.domain.envelopes import EnvelopeName

# The field that shows a body to be in the envelope already, and the envelope with a type and a payload.
_WRAPPERS = {
    EnvelopeName.CLOUDEVENTS: (
        "specversion",
        '{"specversion": "1.0", "source": "sbridge-burst", "id": "{id}", "type": %s, "data": %s}',
    ),
    EnvelopeName.EVENTGRID: ("eventType", '{"id": "{id}", "eventType": %s, "data": %s}'),
    EnvelopeName.MASSTRANSIT: ("messageType", '{"messageId": "{id}", "messageType": [%s], "message": %s}'),
}


def wrapped(envelope: EnvelopeName, body: str, type_: str | None, whole: bool) -> tuple[str, dict[str, str]]:
    """Returns templates for the body and the properties. A `whole` body is never wrapped."""
    if envelope is EnvelopeName.NSERVICEBUS:
        return body, {"NServiceBus.MessageId": "{id}", "NServiceBus.EnclosedMessageTypes": type_ or ""}
    if envelope is EnvelopeName.NONE or whole:
        return body, {}
    mark, wrapper = _WRAPPERS[envelope]
    if mark in json.loads(body.replace("{n}", "1")):
        return body, {}
    return wrapper % (json.dumps(type_), body), {}
