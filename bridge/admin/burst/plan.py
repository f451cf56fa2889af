"""Builds the tagged messages of one burst from a body template."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from azure.servicebus import ServiceBusMessage

from bridge.admin.burst.envelopes import wrapped
from bridge.admin.message_summary import BURST_PROPERTY
from bridge.drain.domain.body import ABSENT, field_at
from bridge.drain.domain.envelopes import EnvelopeName
from bridge.drain.domain.mapping import id_at
from bridge.drain.domain.message import Message
from bridge.drain.domain.request import Request
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

INDEX_PROPERTY = "sbridge-burst-index"
_TYPE = "sbridge-burst"
_SESSIONS = 16
_TO_REJECT = {"sbridge_burst": "{id}"}  # it has no `kind`, so our queue always rejects it
_TO_ACCEPT = {"kind": "sbridge-burst", "queue": "sbridge-burst", "args": {"id": "{id}"}}
_EXAMPLE = '{"kind": "ping", "args": {"n": {n}, "id": "{id}"}}'


class BurstPlan:
    """Messages are indexed in the order of sending. Those from `count` on repeat the first requests."""

    def __init__(
        self,
        settings: BridgeSettings,
        count: int,
        duplicates: int,
        body: str | None,
        expect_accepted: bool,
        subject: str | None = None,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        """`subject` is the messages' type, which goes where the route's envelope has it."""
        self.settings, self.count, self.duplicates = settings, count, duplicates
        self.total, self.expect_accepted = count + duplicates, expect_accepted
        self.tag = f"burst-{secrets.token_hex(6)}"
        chosen = body is not None or subject is not None
        if body is None:
            job: dict[str, Any] = _TO_ACCEPT if expect_accepted else _TO_REJECT
            for path in self._correlation_fields("body.")[:1]:
                job = _with_id_at(job, path.removeprefix(f"{settings.body_path}."))
            body = json.dumps(job)
        self._body, self._properties = _in_envelope(body, settings.body_path), dict(properties or {})
        self._use_type(subject or (None if settings.mapper.passes_through else _TYPE))
        if subject is None and chosen and expect_accepted and not self._first_request().postable:
            self._use_type(_only_type(settings) or _TYPE)
        self.foreseen = self._first_request()  # what the route will make of each message
        self._check_mapping(chosen)
        self._source = self._correlation_source()
        if duplicates and expect_accepted and self._source is None:
            raise BridgeError('--duplicates needs "{id}" in --body, at a field in BRIDGE_CORRELATION_FROM')

    def message_id(self, index: int) -> str:
        """A duplicate gets its own id where possible, because Service Bus may drop a repeated id."""
        return f"{self.tag}-m{index % self.count if self._source == 'message_id' else index}"

    def message(self, index: int) -> ServiceBusMessage:
        number = index % self.count
        request_id = f"{self.tag}-{number + 1}"
        properties: dict[Any, Any] = self._filled_properties(number + 1, request_id)
        return ServiceBusMessage(
            _fill(self._template, number + 1, request_id),
            message_id=self.message_id(index),
            correlation_id=request_id,
            subject=self._subject,
            content_type="application/json",
            application_properties=properties | {BURST_PROPERTY: self.tag, INDEX_PROPERTY: index},
            # Neighbouring messages share a session, because a batch can hold only one session's messages.
            session_id=f"{self.tag}-{number * _SESSIONS // self.count}" if self.settings.sessions else None,
        )

    def _correlation_fields(self, prefix: str) -> list[str]:
        return [s.removeprefix(prefix) for s in self.settings.mapper.correlation_from if s.startswith(prefix)]

    def _use_type(self, type_: str | None) -> None:
        self._subject = type_
        whole = bool(self.settings.body_path) and self.settings.envelope is not EnvelopeName.NONE
        self._template, self._envelope_properties = wrapped(self.settings.envelope, self._body, type_, whole)

    def _filled_properties(self, number: int, request_id: str) -> dict[str, str]:
        ids = dict.fromkeys(self._correlation_fields("property."), "{id}")
        templates = self._envelope_properties | self._properties | ids
        return {name: _fill(value, number, request_id) for name, value in templates.items()}

    def _first_message(self) -> Message:
        body = _fill(self._template, 1, self.tag).encode(errors="surrogateescape")
        properties = {name.encode(): value for name, value in self._filled_properties(1, self.tag).items()}
        session_id = self.tag if self.settings.sessions else ""
        return Message(
            body, properties, self._subject or "", self.tag, self.tag, session_id, "application/json"
        )

    def _first_request(self) -> Request:
        return self.settings.mapper.request(self._first_message(), self.settings.scope)

    def _check_mapping(self, chosen: bool) -> None:
        """`chosen` says that the operator gave a body or a type, and so means the rules to apply."""
        request, settings = self.foreseen, self.settings
        fix = "give a message that the route takes, with --subject, --body and --property"
        if request.problem and (self.expect_accepted or not settings.rules):
            plain = settings.mapper.passes_through and not settings.header_templates
            raise BridgeError(f"--body: {request.problem}" if plain else f"{request.problem}; {fix}")
        if request.ignored and self.expect_accepted:
            raise BridgeError(f"the route ignores these messages; {fix}")
        if request.postable and settings.rules and not (chosen or self.expect_accepted):
            raise BridgeError(
                "a rule would make real jobs of these messages; add --expect accepted to allow it"
            )

    def _correlation_source(self) -> str | None:
        """The entry of `BRIDGE_CORRELATION_FROM` that the bridge will use for these messages."""
        envelope = self.settings.mapper.open(self._first_message())
        for source in self.settings.mapper.correlation_from:
            found = id_at(source, envelope)
            if self.tag in found:
                return source
            if found:  # a fixed id could collide with an earlier burst's request, or with a real one
                name = source.partition(".")[2]
                where = f"at {name}, which BRIDGE_CORRELATION_FROM names" if name else "as the envelope's id"
                raise BridgeError(f'--body must have "{{id}}" {where}')
        return None


def _only_type(settings: BridgeSettings) -> str | None:
    """The type that the route makes jobs of, if there is just one."""
    conditions = [each for rule in settings.rules if rule.jobs for each in rule.when if each.field == "type"]
    types = {pattern for condition in conditions for pattern in condition.patterns}
    return types.pop().replace("*", "") if len(types) == 1 else None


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
