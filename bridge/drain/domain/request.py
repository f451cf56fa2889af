"""A request is what a message asks for: its correlation, and the content and key of its POST."""

import hashlib
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from bridge import exact_json

# Body fields that stand in for headers when many requests share a POST.
BULK_FIELDS = frozenset({"idempotency_key", "job_order", "correlation_id", "traceparent", "tracestate"})

SIGNAL_KIND = "signal "  # with its name, it takes the place of a part's kind

_LONGEST_ID = 512


@dataclass(frozen=True, slots=True)
class Part:
    """One of the jobs or signals into which a rule splits a message."""

    name: str  # tells it from the message's other jobs
    kind: str  # made safe by `shown`
    job: dict[str, Any] = field(repr=False)  # not yet encoded, since all the parts may share a large body
    is_signal: bool = False

    @property
    def digest(self) -> str:
        return key_of(exact_json.dumps(self.job).decode())


@dataclass(slots=True)  # not frozen, since that is slow to build with so many fields
class Request:
    id: str  # the key of its ledger row: a digest of the scope and the exact dedupe id
    correlation: str  # what its job and events carry; made safe by `shown`
    message_id: str | None  # made safe by `shown`
    enqueued_ms: int
    sequence_number: int
    problem: str | None = None  # why it cannot be POSTed; what describes the POST is then empty
    fingerprint: str = ""
    properties_digest: str = ""  # of its types and the properties in use, or empty if it has none
    key: str = ""
    content: bytes = field(default=b"", repr=False)
    own_fields: frozenset[str] = frozenset()  # those of BULK_FIELDS that the content has
    trace_headers: dict[str, str] = field(default_factory=dict)
    deliveries: int = 0  # before this one
    header_fields: dict[str, str] = field(default_factory=dict, repr=False)  # for the headers' templates
    dedupe_id: str | None = None  # made safe by `shown`; None if `correlation` is the whole of it
    digest: str | None = None  # of the message as it was sent
    other_ids: tuple[str, ...] = ()  # its `id` if the correlation id or the message id were the dedupe id
    instead_of: str | None = None  # the `id` that a replay as a new request has given up
    rule: int | None = None  # the index of the rule that matches
    ignored: bool = False
    unmatched: bool = False  # the problem is that no rule matches
    parts: tuple[Part, ...] | None = None  # if its rule splits it; these are POSTed, and it has no content
    key_field: str | None = None  # the field of a body that also gets the key
    is_signal: bool = False  # the request of one part
    type: str | None = None  # the message's, and its job's kind; both made safe by `shown`
    kind: str | None = None

    @property
    def postable(self) -> bool:
        return not (self.problem or self.ignored or self.parts == ())

    @property
    def has_own_key(self) -> bool:
        """The target dedupes it by `key`, and not by a key that the producer or a rule put in its body."""
        return "idempotency_key" not in self.own_fields or self.key.encode() in self.content

    @property
    def dead_letter_reason(self) -> str:
        """For its `problem`."""
        return "NoMatchingRule" if self.unmatched else "MalformedMessage"

    @property
    def headers(self) -> dict[str, str]:
        """Those of its POST that no setting gives."""
        ids = {"Idempotency-Key": self.key, "X-Correlation-Id": quote(self.correlation, safe="")}
        return {**ids, "X-Job-Order": self.order, **self.trace_headers}

    @property
    def order(self) -> str:
        """The enqueue time and sequence number, which identify the message and sort it among others."""
        return f"{self.enqueued_ms}-{self.sequence_number}"


def own_fields_of(job: dict[str, Any]) -> frozenset[str]:
    return frozenset(name for name in BULK_FIELDS if job.get(name) is not None)


def pack_fields(header_fields: dict[str, str]) -> str | None:
    """The form in which the ledger keeps them. It never keeps a filled header, which may hold a secret."""
    return exact_json.dumps(dict(sorted(header_fields.items()))).decode() if header_fields else None


def unpack_fields(packed: str | None) -> dict[str, str]:
    return exact_json.loads(packed) if packed else {}


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def idempotency_key(identity: str, fingerprint: str) -> str:
    """Targets remember keys, so what goes into one must never change."""
    return key_of(identity + fingerprint)


def ledger_id(scope: str, correlation: str) -> str:
    return key_of(scope, correlation)


def shown(text: str) -> str:
    """Cuts and escapes an id for a database, a header or a log. Compare ids before calling this."""
    return text[:_LONGEST_ID].encode(errors="backslashreplace").decode().replace("\0", "\\x00")[:_LONGEST_ID]
