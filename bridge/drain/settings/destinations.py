"""The `[destinations.NAME]` of a routes file, to which jobs publish."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from bridge.drain.domain.envelopes import EnvelopeName
from bridge.drain.settings.bus import BusSettings
from bridge.drain.settings.route_keys import inherited, key_of, setting_of
from bridge.drain.settings.routes_file import Table, fill_variables
from bridge.errors import explain
from bridge.jobs.client.connection import QueueConnection
from bridge.settings import OnlyGiven

_QUEUE_VARIABLES = ("QUEUE_URL", "QUEUE_TOKEN", "QUEUE_ENTRA_SCOPE")
_BUS_KEYS = ("connection_string", "namespace_fqdn", "websockets")
_KEYS = ("queue", "topic", "envelope", "source", *_BUS_KEYS)
_ENVELOPES = (EnvelopeName.NONE, EnvelopeName.CLOUDEVENTS, EnvelopeName.MASSTRANSIT)


@dataclass(frozen=True)
class Destination:
    name: str
    bus: BusSettings  # its `queue_or_topic` is where the messages go
    is_topic: bool
    envelope: EnvelopeName
    source: str | None
    queue: QueueConnection  # where the messages come from


class _GivenBus(OnlyGiven, BusSettings):
    pass


def load_destination(name: str, table: Table, environment: Mapping[str, Any]) -> Destination:
    """Raises ValueError, which never quotes a value."""
    if unknown := [key for key in table if key not in _KEYS]:
        raise ValueError(f"unknown key {unknown[0]!r}; a destination takes {', '.join(_KEYS)}")
    own = {key: fill_variables(key, value, environment) for key, value in table.items()}
    if empty := [key for key, value in own.items() if not str(value).strip()]:
        raise ValueError(f"{empty[0]} is empty")
    if ("queue" in own) == ("topic" in own):
        raise ValueError("set either queue or topic")
    envelope, source = own.get("envelope", EnvelopeName.NONE), own.get("source")
    if envelope not in _ENVELOPES:
        raise ValueError(f"envelope: use {' or '.join(_ENVELOPES)}")
    if envelope == EnvelopeName.CLOUDEVENTS and not (
        isinstance(source, str) and re.fullmatch(r"[!-~]+", source)
    ):
        raise ValueError('source: a CloudEvent needs a URI without spaces, as in source = "/billing"')
    if source is not None and envelope != EnvelopeName.CLOUDEVENTS:
        raise ValueError('source is only for envelope = "cloudevents"')
    queue = QueueConnection.load(**{key: environment[key] for key in _QUEUE_VARIABLES if key in environment})
    return Destination(name, _bus_of(own, environment), "topic" in own, EnvelopeName(envelope), source, queue)


def _bus_of(own: Table, environment: Mapping[str, Any]) -> BusSettings:
    entity_key = "topic" if "topic" in own else "queue"
    given = {setting_of(key): own[key] for key in _BUS_KEYS if key in own}
    defaults = {
        name: value
        for name, value in inherited(given, environment).items()
        if key_of(name) in (*_BUS_KEYS, "operations_per_second")
    }
    try:
        bus = _GivenBus(**defaults, **given, SERVICEBUS_REQUEST_QUEUE=own[entity_key])
    except ValidationError as error:
        keys = {name: key_of(name) for name in given} | {"SERVICEBUS_REQUEST_QUEUE": entity_key}
        text = explain(error.errors(), lambda location: location[:1])
        raise ValueError(re.sub(r"\w+", lambda word: keys.get(word[0], word[0]), text)) from None
    if re.search(r"(?i)/subscriptions/|/\$", bus.queue_or_topic):
        raise ValueError(f"{entity_key}: a subscription or a dead-letter queue cannot be sent to")
    return bus
