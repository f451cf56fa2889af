"""Checks what a caller sent, and adds its job's declared options, to make a `PreparedCall`."""

import hashlib
import inspect
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct
from pydantic import BaseModel, ValidationError

from bridge.errors import explain
from bridge.exact_json import MAX_DEPTH
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.declaring import group_limits
from bridge.jobs.declaring.definition import JobDefinition, Keys
from bridge.jobs.messages import MESSAGES_QUEUE
from bridge.jobs.policies import MAX_KEY_LENGTH, MAX_SECONDS, Concurrency, RateLimit
from bridge.jobs.wire import ErrorCode, JobRequest
from bridge.queue.domain import payloads
from bridge.queue.domain.idempotency import RequestKey
from bridge.queue.domain.policies import coalescing, concurrency, rate_limit
from bridge.queue.errors import ApiError
from bridge.queue.storage.records import digest, dump_policies, seq_of
from bridge.tracing import trace_context
from bridge.tracing.trace_context import NO_TRACE, TraceContext

M = TypeVar("M", bound=BaseModel)
Grouped = TypeVar("Grouped", Concurrency, RateLimit)

LIMITS = ("concurrency", "rate_limit")
DEEPEST_ARGS = MAX_DEPTH - 1

_NO_KEY = RequestKey()
_BRIDGES_KEY = re.compile(r"[0-9a-f]{32}")
_NOT_FINGERPRINTED = {
    "args",
    "idempotency_key",
    "alias_key",
    "parent_id",
    "job_order",
    "correlation_id",
    "traceparent",
    "tracestate",
}


@dataclass(frozen=True)
class Definitions:
    """The jobs that the queue was given with `--jobs`."""

    by_kind: Mapping[str, JobDefinition]
    any_kind: bool  # whether it also takes kinds that are not among them
    source: str | None = None  # the file or module, if another process can load them from it

    @cached_property
    def declarations(self) -> dict[str, str | None]:
        """By kind, the names of the limits that it declares and then their digest, or None if it has none."""
        return {kind: _declaration(each.options) for kind, each in self.by_kind.items()}


def _declaration(options: Mapping[str, Any]) -> str | None:
    names = [name for name in LIMITS if name in options]
    terms = (options[name].model_dump_json(exclude={"key"}, exclude_defaults=True) for name in names)
    keys = (_source_of(options[name].key) for name in names)
    return " ".join([*names, digest(*terms, *keys)[:12]]) if names else None


def _source_of(key: Any) -> str:
    try:
        return key if isinstance(key, str) else inspect.getsource(key)
    except (OSError, TypeError):
        return type(key).__name__


class PreparedCall(Struct, gc=False):
    request: JobRequest
    args: str
    correlation_id: str | None = None
    key: RequestKey = _NO_KEY
    policies: str | None = None
    concurrency: Concurrency | None = None  # these two have their `group` filled in
    rate_limit: RateLimit | None = None
    slot: str | None = None
    coalesce_key: str | None = None
    rate_key: str | None = None
    trace: TraceContext = NO_TRACE
    declaration: str | None = None
    unchecked: bool = False  # it awaits the user's code, and then `complete`

    @property
    def order_key(self) -> str | None:
        """Its coalescing key, if a newer call can supersede it."""
        policy = self.request.coalesce
        return self.coalesce_key if policy and policy.mode == "replace" and self.request.job_order else None


def validate(model: type[M], body: Any) -> M:
    try:
        valid: M = model.__pydantic_validator__.validate_python(body)  # `model_validate` takes a third longer
    except ValidationError as error:
        raise ApiError(422, explain(error.errors())) from None
    return valid


def prepare(sent: JobRequest, definitions: Definitions, trace: TraceContext = NO_TRACE) -> PreparedCall:
    """`trace` is that of the HTTP request, which the job's own overrides."""
    if sent.queue == MESSAGES_QUEUE:
        raise ApiError(422, f"queue: {MESSAGES_QUEUE} is only for the messages that jobs publish")
    args = payloads.encode(sent.args, "args", DEEPEST_ARGS)
    if sent.run_at and sent.run_at.timestamp() > time.time() + MAX_SECONDS:
        raise ApiError(422, "run_at: more than 100 years ahead")
    if not ((definition := definitions.by_kind.get(sent.kind)) or definitions.any_kind):
        raise ApiError(422, "kind: no such job is declared", ErrorCode.UNKNOWN_KIND)
    if definition and definition.runs_users_code:
        call = assemble(sent, args, trace)
        call.unchecked = True
    else:
        call = assemble(_declared(sent, definitions), args, trace)
    call.declaration = definitions.declarations.get(sent.kind)
    if sent.idempotency_key:
        call.key = request_key(sent, sent.idempotency_key)
    return call


def complete(call: PreparedCall, definitions: Definitions, keys: Keys) -> None:
    """Adds the declared options to a call that was `unchecked`."""
    call.request = _declared(call.request, definitions, keys)
    call.unchecked = False
    _add_policies(call)


def request_key(sent: JobRequest, key: str) -> RequestKey:
    # The keys that workers make for a job's children begin with its id.
    parent = seq_of(sent.parent_id or (key.partition(":")[0] if ":" in key else "")) or None
    if sent.match_key_only:
        # These keys are kept apart, or guessing another caller's key would give that caller's job.
        return RequestKey((digest("key only", key),), parent=parent)
    alias = (digest("job", sent.alias_key),) if sent.alias_key else ()
    fingerprints = fingerprint(sent), payloads.exact_digest(sent.args)
    return RequestKey((*alias, digest("job", key)), *fingerprints, parent, bool(_BRIDGES_KEY.fullmatch(key)))


def assemble(request: JobRequest, args: str, trace: TraceContext = NO_TRACE) -> PreparedCall:
    call = PreparedCall(
        request, args, request.correlation_id and storable(request.correlation_id), trace=trace
    )
    if request.traceparent or request.tracestate:
        call.trace = trace_context.parse(request.traceparent, request.tracestate, trace)
    if request.concurrency or request.coalesce or request.rate_limit:
        _add_policies(call)
    return call


def _add_policies(call: PreparedCall) -> None:
    request = call.request
    if request.concurrency or request.coalesce or request.rate_limit:
        call.concurrency = _grouped(request.concurrency, request.kind)
        call.rate_limit = _grouped(request.rate_limit, request.kind)
        call.policies = dump_policies(call.concurrency, request.coalesce, call.rate_limit)
        call.slot = concurrency.slot_id(call.concurrency)
        call.coalesce_key = coalescing.key_id(request)
        call.rate_key = rate_limit.key_id(call.rate_limit)


def fingerprint(sent: JobRequest) -> str:
    options = sent.__pydantic_serializer__.to_json(sent, exclude=_NOT_FINGERPRINTED, exclude_defaults=True)
    return hashlib.sha256(options + payloads.canonical(sent.args)).hexdigest()[:32]


def storable(correlation_id: str) -> str:
    """A correlation id only helps to find a job, so a bad one is cut or cleaned, and never refused."""
    return correlation_id[:MAX_KEY_LENGTH].encode(errors="replace").decode().replace("\0", "?")


def _declared(sent: JobRequest, definitions: Definitions, keys: Keys | None = None) -> JobRequest:
    definition = definitions.by_kind.get(sent.kind)
    try:
        request = definition.apply(sent, keys) if definition else sent
    except InvalidJob as error:
        raise ApiError(422, str(error), ErrorCode.INVALID_ARGUMENTS) from None
    if definitions.by_kind and (sent.concurrency or sent.rate_limit):
        _check_groups(sent, definitions.by_kind)
    return request


def _check_groups(sent: JobRequest, by_kind: Mapping[str, JobDefinition]) -> None:
    declared = [limit for each in by_kind.values() for limit in each.limits]
    own = by_kind[sent.kind].options if sent.kind in by_kind else {}
    inline = {name: value for name, value in sent if name not in own}
    for limit in group_limits.limits_of(sent.kind, inline):
        if other := group_limits.contradicted(limit, declared):
            problem = f"job {other.kind} declares this group's limit, so a submit cannot change it"
            raise ApiError(422, f"{limit.option}: {problem}")


def _grouped(policy: Grouped | None, kind: str) -> Grouped | None:
    return policy.model_copy(update={"group": kind}) if policy and policy.group is None else policy
