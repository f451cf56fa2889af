"""Turns a message into a Request, by a route's envelope, rules and header templates."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from bridge import exact_json
from bridge.drain.domain import body as bodies
from bridge.drain.domain.body import ABSENT, UNREADABLE, Malformed, field_at
from bridge.drain.domain.envelopes import ENVELOPES, Envelope, EnvelopeName
from bridge.drain.domain.fields import exact_value_of, placeholder_text, text_of, value_of
from bridge.drain.domain.message import Message, as_id
from bridge.drain.domain.request import Request, idempotency_key, key_of, ledger_id, own_fields_of, shown
from bridge.drain.domain.rules import NoMatchingRule, Rule, first_match
from bridge.drain.domain.splitting import split
from bridge.drain.domain.template import Placeholder, split_field
from bridge.tracing import trace_context

T = TypeVar("T")

ENVELOPE_ID = "envelope"  # in `correlation_from`, the id that the envelope defines
# A message without an id is known by its place on the bus. A copy from a backup has that in this property.
FIRST_PLACE = "sbridge-first-place"

_TRACE_PROPERTIES = (b"traceparent", b"diagnostic-id", b"mt-activity-id", b"parent-id")
_HEADER_VALUE = re.compile(r"[ -~]{0,4096}")


class _Post(NamedTuple):
    """The fields of a Request that describe its POST."""

    fingerprint: str
    properties_digest: str
    key: str
    content: bytes
    own_fields: frozenset[str]
    header_fields: dict[str, str]
    kind: str | None = None


_NO_POST = _Post("", "", "", b"", frozenset(), {})


@dataclass(frozen=True)
class Mapper:
    envelope: EnvelopeName
    rules: tuple[Rule, ...]
    header_placeholders: tuple[Placeholder, ...]
    correlation_from: tuple[str, ...]
    fingerprint_ignore: tuple[str, ...]
    idempotency_field: str | None
    body_path: str | None

    @cached_property
    def passes_through(self) -> bool:
        """The route has neither rules nor an envelope."""
        return not self.rules and self.envelope is EnvelopeName.NONE

    def open(self, message: Message) -> Envelope:
        if self.passes_through and not (self.body_path or self.header_placeholders):
            message.loads = exact_json.loads_comparable  # quicker, and no value will be written out again
        return self.open_for_rules(message)

    def open_for_rules(self, message: Message) -> Envelope:
        return ENVELOPES[self.envelope](message, self.body_path)

    def request(self, message: Message, scope: str, dedupe_as: str | None = None) -> Request:
        """`dedupe_as` replaces the id by which the message is deduplicated."""
        envelope = self.open(message)
        within, dedupe_id = ("", dedupe_as) if dedupe_as else self._dedupe_id(envelope)
        identity = key_of(scope, within, dedupe_id) if within else ledger_id(scope, dedupe_id)
        correlation = dedupe_id
        if not self.passes_through:
            correlation = _or_else(envelope.correlation_id, message.correlation_id) or dedupe_id
        index, post, parts, ignored, problem, unmatched = None, _NO_POST, None, False, None, False
        try:
            index = first_match(self.rules, envelope) if self.rules else None
            if index is None:
                post = self._post(identity, envelope, *self._as_sent(envelope))
            elif not (rule := self.rules[index]).jobs:
                ignored = True
            elif rule.splits:
                post = self._post(identity, envelope, {}, b"{}")._replace(content=b"")
                parts = split(rule.jobs, envelope)
            else:
                job = rule.jobs[0].fill(envelope)
                post = self._post(identity, envelope, job, exact_json.dumps(job))
        except (Malformed, *UNREADABLE) as error:
            post = _NO_POST
            problem, unmatched = str(bodies.malformed(error)), isinstance(error, NoMatchingRule)
        defaults = () if dedupe_as else (message.correlation_id, message.message_id)
        return Request(
            id=identity,
            correlation=shown(correlation),
            message_id=shown(message.message_id) or None,
            enqueued_ms=message.enqueued_ms,
            sequence_number=message.sequence_number,
            problem=problem,
            fingerprint=post.fingerprint,
            properties_digest=post.properties_digest,
            key=post.key,
            content=post.content,
            own_fields=post.own_fields,
            trace_headers=_trace_headers(envelope),
            deliveries=message.deliveries,
            header_fields=post.header_fields,
            dedupe_id=shown(dedupe_id) if within or correlation != dedupe_id else None,
            digest=message.digest(),
            other_ids=tuple(ledger_id(scope, each) for each in defaults if each not in ("", dedupe_id)),
            rule=index,
            ignored=ignored,
            unmatched=unmatched,
            parts=parts,
            key_field=self.idempotency_field,
            type=type_of(envelope),
            kind=post.kind,
        )

    def _dedupe_id(self, envelope: Envelope) -> tuple[str, str]:
        """Returns what the id is unique within, which is usually nothing, and the id."""
        for source in self.correlation_from:
            if found := id_at(source, envelope):
                return envelope.id_scope() if source == ENVELOPE_ID else "", found
        message = envelope.message
        restored = as_id(message.exact_property(FIRST_PLACE))
        return "", restored or f"{message.enqueued_ms}-{message.sequence_number}"

    def _as_sent(self, envelope: Envelope) -> tuple[dict[str, Any], bytes]:
        (value, text), path = envelope.payload, envelope.payload_path()
        if value is ABSENT and path:
            namer = "BRIDGE_BODY_PATH names" if self.body_path else f"the {self.envelope} envelope needs"
            raise Malformed(f"the body has no field {path!r}, which {namer}")
        job = bodies.as_object(value, f"the field {path!r}" if path else "the body")
        return job, text.encode() if text else exact_json.dumps(job)

    def _post(self, identity: str, envelope: Envelope, job: dict[str, Any], content: bytes) -> _Post:
        fingerprint = self._fingerprint(envelope)
        key = idempotency_key(identity, fingerprint)
        name = self.idempotency_field
        added = {name: key} if name and job.get(name) is None else {}
        return _Post(
            fingerprint=fingerprint,
            properties_digest=self._properties_digest(envelope),
            key=key,
            content=bodies.with_fields(content, json.dumps(added).encode()) if added else content,
            own_fields=own_fields_of(job | added if added else job),
            header_fields=_header_fields(self.header_placeholders, envelope),
            kind=shown(kind) if isinstance(kind := job.get("kind"), str) else None,
        )

    def _fingerprint(self, envelope: Envelope) -> str:
        """It covers only the payload, so that editing a rule changes no Idempotency-Key."""
        try:
            payload = (envelope.keyed_payload if self.rules else envelope.payload).value
        except Malformed:
            encoded = _or_else(lambda: as_id(field_at(envelope.body(), "data_base64")), "")
            return key_of(encoded) if encoded else bodies.digest_of(envelope.message.data())
        if payload is ABSENT:
            payload = envelope.body() if self.body_path else None
        ignored = self.fingerprint_ignore if isinstance(payload, dict) else ()
        return bodies.fingerprint(payload, [self._path_in(payload, name) for name in ignored])

    def _path_in(self, payload: dict[str, Any], name: str) -> str:
        """Without rules or an envelope, a field that is really called `payload` keeps its name."""
        is_real = self.passes_through and ("payload" in payload or name in payload)
        return name if is_real else name.removeprefix("payload.")

    def _properties_digest(self, envelope: Envelope) -> str:
        """A digest of the types, and of the fields in use that the fingerprint does not cover.

        The first part covers what `exact_value_of` finds. It is stored, so it must never change. A second
        part, after a `+`, covers what only `value_of` finds, such as a name in another case.
        """
        exact, inexact = envelope.types(), {}
        for field in self._compared_fields:
            if split_field(field)[0] == "body" and not envelope.payload_path():
                continue
            if (text := _text_or_none(exact_value_of, field, envelope)) is not None:
                exact += ["", field, key_of(text)]
            else:
                inexact[field] = _text_or_none(value_of, field, envelope)
        if self.rules and _or_else(lambda: envelope.keyed_payload.value, None) is ABSENT:
            inexact["payload"] = _text_or_none(value_of, "payload", envelope)
        digest = key_of(*exact) if exact else ""
        if not inexact:
            return digest
        found = [key_of(field, text) for field, text in inexact.items() if text is not None]
        return f"{digest}+{key_of(*found) if found else ''}"

    @cached_property
    def _compared_fields(self) -> list[str]:
        used = {each.field for each in self.header_placeholders}.union(*(rule.fields for rule in self.rules))
        prefixes = ["property.", "body.", "body[", "session_id", "correlation_id", "content_type"]
        if self.envelope is not EnvelopeName.NONE:  # otherwise the Subject is the type
            prefixes.append("subject")
        return sorted(
            each for each in used - set(self.fingerprint_ignore) if each.startswith(tuple(prefixes))
        )


def id_at(source: str, envelope: Envelope) -> str:
    """Returns the id that an entry of `correlation_from` names, or an empty string."""
    try:
        if source == ENVELOPE_ID:
            return envelope.own_id()
        picks_an_item = source.startswith("payload.") and "[" in source
        value = (value_of if picks_an_item else exact_value_of)(source, envelope)
        if value is ABSENT and source.startswith("body."):
            value = field_at(envelope.keyed_payload.value, source.removeprefix("body."))
        return as_id(value)
    except (Malformed, *UNREADABLE):
        return ""


def type_of(envelope: Envelope) -> str | None:
    types = _or_else(envelope.types, [envelope.message.subject])
    return (types and shown(types[0])) or None


def _or_else(read: Callable[[], T], default: T) -> T:
    try:
        return read()
    except (Malformed, *UNREADABLE):
        return default


def _text_or_none(read: Callable[[str, Envelope], Any], field: str, envelope: Envelope) -> str | None:
    return _or_else(lambda: text_of(read(field, envelope)), None)


def _header_fields(placeholders: tuple[Placeholder, ...], envelope: Envelope) -> dict[str, str]:
    texts = {p.field: text for p in placeholders if (text := placeholder_text(p, envelope)) is not None}
    for field, text in texts.items():
        if not _HEADER_VALUE.fullmatch(text):
            limit = "which takes up to 4,096 printable ASCII characters"
            raise Malformed(f"the field {field!r} cannot go in a header, {limit}")
    return texts


def _trace_headers(envelope: Envelope) -> dict[str, str]:
    """The envelope's context comes first, because it is the producer's and not a forwarder's."""
    found = [_or_else(envelope.trace_context, (None, None))]
    if properties := {k.lower(): v for k, v in envelope.message.properties.items() if isinstance(k, bytes)}:
        found += [(properties.get(name), properties.get(b"tracestate")) for name in _TRACE_PROPERTIES]
    for parent, state in found:
        if parent and (headers := trace_context.parse(as_id(parent).strip(), as_id(state).strip()).headers()):
            return headers
    return {}
