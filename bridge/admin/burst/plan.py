"""The messages of one burst."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from azure.servicebus import ServiceBusMessage

from bridge.admin.letters import BURST_PROPERTY
from bridge.drain.body import ABSENT, Malformed, field_at, read_body
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

INDEX_PROPERTY = "sbridge-burst-index"

_SESSIONS = 16
# No `kind` and an unknown field: our queue rejects it whatever jobs it knows.
_TO_REJECT = {"sbridge_burst": "{id}"}
_TO_ACCEPT = {"kind": "sbridge-burst", "queue": "sbridge-burst", "args": {"id": "{id}"}}


@dataclass(frozen=True)
class Plan:
    """Messages are numbered in the order of sending. Those past `count` repeat the first ones."""

    settings: BridgeSettings
    count: int
    duplicates: int
    expect_accepted: bool
    template: str
    source: str | None  # where the bridge finds these messages' correlation ids
    tag: str = field(default_factory=lambda: f"burst-{secrets.token_hex(6)}")

    @property
    def total(self) -> int:
        return self.count + self.duplicates

    def message_id(self, index: int) -> str:
        """A duplicate has its own where it can, since Service Bus may drop a repeated one."""
        return f"{self.tag}-m{index % self.count if self.source == 'message_id' else index}"

    def message(self, index: int) -> ServiceBusMessage:
        number = index % self.count
        request_id = f"{self.tag}-{number + 1}"
        properties: dict[Any, Any] = dict.fromkeys(_names(self.settings, "property"), request_id)
        return ServiceBusMessage(
            _fill(self.template, number + 1, request_id),
            message_id=self.message_id(index),
            correlation_id=request_id,
            content_type="application/json",
            application_properties=properties | {BURST_PROPERTY: self.tag, INDEX_PROPERTY: index},
            # In runs, because a batch holds one session's messages only.
            session_id=f"{self.tag}-{number * _SESSIONS // self.count}" if self.settings.sessions else None,
        )


def make_plan(
    settings: BridgeSettings, count: int, duplicates: int, template: str | None, *, expect_accepted: bool
) -> Plan:
    if template is None:
        body: dict[str, Any] = _TO_ACCEPT if expect_accepted else _TO_REJECT
        for path in _names(settings, "body")[:1]:
            body = _with(body, path.removeprefix(f"{settings.body_path}."), "{id}")
        template = json.dumps(body)
    template = _wrapped(template, settings.body_path)
    source = _source(template, settings)
    if duplicates and expect_accepted and source is None:
        raise BridgeError(
            '--duplicates needs "{id}" in --body, at a field that BRIDGE_CORRELATION_FROM names'
        )
    return Plan(settings, count, duplicates, expect_accepted, template, source)


def _fill(template: str, number: int, request_id: str) -> str:
    return template.replace("{n}", str(number)).replace("{id}", request_id)


def _names(settings: BridgeSettings, where: str) -> list[str]:
    sources = (source.partition(".") for source in settings.correlation_from)
    return [name for place, _, name in sources if place == where]


def _with(body: Any, path: str, value: str) -> dict[str, Any]:
    fields = body if isinstance(body, dict) else {}
    first, dot, rest = path.partition(".")
    return fields | {first: _with(fields.get(first), rest, value) if dot else value}


def _wrapped(template: str, body_path: str | None) -> str:
    """A template is the job, or the whole message if it has the field that `BRIDGE_BODY_PATH` names."""
    try:
        body = json.loads(_fill(template, 1, "id"))
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise BridgeError(
            '--body must be a JSON object, as in {"kind": "ping", "args": {"n": {n}, "id": "{id}"}}'
        )
    if body_path and field_at(body, body_path) is ABSENT:
        for name in reversed(body_path.split(".")):
            template = f"{{{json.dumps(name)}: {template}}}"
    return template


def _source(template: str, settings: BridgeSettings) -> str | None:
    marker = secrets.token_hex(8)
    try:
        body = read_body(ServiceBusMessage(_fill(template, 1, marker)), settings.body_path)
    except Malformed as error:
        raise BridgeError(f"--body: {error}") from None
    for source in settings.correlation_from:
        where, _, name = source.partition(".")
        if where != "body":
            return source
        values = [value for part in (body.whole, body.job) if (value := field_at(part, name)) is not ABSENT]
        if values and marker in str(values[0]):
            return source
        if values:  # it would be the id of an earlier burst's request, or of a real one
            raise BridgeError(f'--body must have "{{id}}" at {name}, which BRIDGE_CORRELATION_FROM names')
    return None
