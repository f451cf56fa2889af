"""Builds the tagged messages of one burst from a body template."""

import json
import secrets
from typing import Any

from azure.servicebus import ServiceBusMessage

from bridge.admin.message_summary import BURST_PROPERTY
from bridge.drain.bus.message import read_body
from bridge.drain.domain.body import ABSENT, Malformed, field_at
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

INDEX_PROPERTY = "sbridge-burst-index"
_SESSIONS = 16
_TO_REJECT = {"sbridge_burst": "{id}"}  # it has no `kind`, so our queue always rejects it
_TO_ACCEPT = {"kind": "sbridge-burst", "queue": "sbridge-burst", "args": {"id": "{id}"}}
_EXAMPLE = '{"kind": "ping", "args": {"n": {n}, "id": "{id}"}}'


class BurstPlan:
    """Messages are indexed in the order of sending. Those from `count` on repeat the first requests."""

    def __init__(
        self, settings: BridgeSettings, count: int, duplicates: int, body: str | None, expect_accepted: bool
    ) -> None:
        self.settings, self.count, self.duplicates = settings, count, duplicates
        self.total, self.expect_accepted = count + duplicates, expect_accepted
        self.tag = f"burst-{secrets.token_hex(6)}"
        if body is None:
            job: dict[str, Any] = _TO_ACCEPT if expect_accepted else _TO_REJECT
            for path in self._correlation_fields("body.")[:1]:
                job = _with_id_at(job, path.removeprefix(f"{settings.body_path}."))
            body = json.dumps(job)
        self._template = _in_envelope(body, settings.body_path)
        self._source = self._correlation_source()
        if duplicates and expect_accepted and self._source is None:
            raise BridgeError('--duplicates needs "{id}" in --body, at a field in BRIDGE_CORRELATION_FROM')

    def message_id(self, index: int) -> str:
        """A duplicate gets its own id where possible, because Service Bus may drop a repeated id."""
        return f"{self.tag}-m{index % self.count if self._source == 'message_id' else index}"

    def message(self, index: int) -> ServiceBusMessage:
        number = index % self.count
        request_id = f"{self.tag}-{number + 1}"
        properties: dict[Any, Any] = dict.fromkeys(self._correlation_fields("property."), request_id)
        return ServiceBusMessage(
            _fill(self._template, number + 1, request_id),
            message_id=self.message_id(index),
            correlation_id=request_id,
            content_type="application/json",
            application_properties=properties | {BURST_PROPERTY: self.tag, INDEX_PROPERTY: index},
            # Neighbouring messages share a session, because a batch can hold only one session's messages.
            session_id=f"{self.tag}-{number * _SESSIONS // self.count}" if self.settings.sessions else None,
        )

    def _correlation_fields(self, prefix: str) -> list[str]:
        return [s.removeprefix(prefix) for s in self.settings.correlation_from if s.startswith(prefix)]

    def _correlation_source(self) -> str | None:
        """The entry of `BRIDGE_CORRELATION_FROM` that the bridge will use for these messages."""
        try:
            body = read_body(ServiceBusMessage(_fill(self._template, 1, self.tag)), self.settings.body_path)
        except Malformed as error:
            raise BridgeError(f"--body: {error}") from None
        for source in self.settings.correlation_from:
            where, _, name = source.partition(".")
            values = [v for part in (body.whole, body.job) if (v := field_at(part, name)) is not ABSENT]
            if where != "body" or (values and self.tag in str(values[0])):
                return source
            if values:  # a fixed id could collide with an earlier burst's request, or with a real one
                raise BridgeError(f'--body must have "{{id}}" at {name}, which BRIDGE_CORRELATION_FROM names')
        return None


def _fill(template: str, number: int, request_id: str) -> str:
    return template.replace("{n}", str(number)).replace("{id}", request_id)


def _with_id_at(body: Any, path: str) -> dict[str, Any]:
    fields, (first, dot, rest) = body if isinstance(body, dict) else {}, path.partition(".")
    return fields | {first: _with_id_at(fields.get(first), rest) if dot else "{id}"}


def _in_envelope(template: str, body_path: str | None) -> str:
    """Nests the template under `BRIDGE_BODY_PATH`, unless it already has that field."""
    try:
        body = json.loads(_fill(template, 1, "id"))
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise BridgeError(f"--body must be a JSON object, as in {_EXAMPLE}")
    if body_path and field_at(body, body_path) is ABSENT:
        for name in reversed(body_path.split(".")):
            template = f"{{{json.dumps(name)}: {template}}}"
    return template
