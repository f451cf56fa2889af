"""Submits jobs and messages from a running job, so that a retry of that job makes none of them again."""

import contextlib
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.writing import SparseArgs, with_sorted_sets
from bridge.jobs.client.connection import QueueError
from bridge.jobs.encoding import encode
from bridge.jobs.job_function import SubmitOptions
from bridge.jobs.messages import PublishedMessage
from bridge.jobs.running import attempt
from bridge.jobs.running.attempt import AttemptSource, Io, WorkerAccess, inside_step
from bridge.jobs.running.exceptions import Waiting
from bridge.jobs.wire import ErrorCode, JobRequest, Submitted
from bridge.tracing.spans import CurrentSpan, current_context, current_span

T = TypeVar("T")

# A retry may run on a later version than the first attempt did, so new fields must stay out of the key.
_WHOLE_FIELDS = (
    *("kind", "args", "queue", "priority", "delay", "run_at", "max_attempts", "retry_delay", "timeout"),
    *("batch_id", "coalesce", "rate_limit", "idempotency_key", "job_order", "correlation_id"),
)
_KEYED_FIELDS: dict[str, Any] = {
    **dict.fromkeys(_WHOLE_FIELDS, True),
    "concurrency": {"key", "limit", "group", "on_conflict", "max_blocked"},
}


class ChildJobs:
    """For one attempt. An idempotency key is `prefix`, the call's digest and the count of equal calls."""

    def __init__(
        self, source: AttemptSource, worker: WorkerAccess, prefix: str, correlation_id: str | None
    ) -> None:
        self._source, self._worker = source, worker
        self._prefix, self._correlation_id = prefix, correlation_id
        self._repeats: dict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._unconfirmed: dict[str, list[str]] = defaultdict(list)

    def submit(self, request: JobRequest, step: str | None, **options: Unpack[SubmitOptions]) -> Submitted:
        """A call with a `step` is recognised by that and its kind, so the rest may differ in a retry."""
        return self._make(request, step, lambda _key, submit: submit(), options)

    def start(
        self, request: JobRequest, step: str | None, known: Callable[[str], str | None]
    ) -> tuple[str, str]:
        """Returns the key and the job's id. It submits nothing if `known` gives an id for the key."""
        return self._make(request, step, lambda key, submit: (key, known(key) or submit().job_id), {})

    async def publish(self, io: Io, message: PublishedMessage, body: object, step: str | None) -> Submitted:
        """A message with a `step` is recognised by that, its destination and its type."""
        if isinstance(body, BaseModel):  # a default may be a new id or the time, or come with a deploy
            body = with_sorted_sets(body.model_dump(exclude_unset=True))
        named = (
            {**dict(message), "body": body if isinstance(body, dict) else message.body}
            if step is None
            else [message.destination, message.type, str(step)]
        )
        with self._keyed(_digest({"publish": named})) as key:
            ids = {
                "idempotency_key": key,
                "correlation_id": self._correlation_id,
                **current_context().headers(),
            }
            asked = attempt.ask(self._source, self._worker, "publish", encode({**dict(message), **ids}))
            return Submitted.model_validate(
                attempt.read_answer(self._source, await io.answer(asked)).published
            )

    def _make(
        self,
        request: JobRequest,
        step: str | None,
        with_key: Callable[[str, Callable[[], Submitted]], T],
        options: SubmitOptions,
    ) -> T:
        if isinstance(request.args, SparseArgs):
            keyed = request.model_copy(update={"args": request.args.in_full()})
        else:
            keyed = request = _with_stable_args(request)
        if step is None:
            digest = _digest(keyed, _KEYED_FIELDS)
        elif request.idempotency_key:
            raise InvalidJob("give step or idempotency_key, not both")
        else:
            digest = _digest([request.kind, str(step)])
            options["match_key_only"] = True
        if step is None and not request.idempotency_key and isinstance(request.args, SparseArgs):
            # A deploy may give a model another field, which changes the key but not this one.
            alias = self._next_key(self._scoped(_digest(request, _KEYED_FIELDS)))
            request = request.model_copy(update={"alias_key": alias})
        options["parent_id"] = self._source.job_id
        options["correlation_id"] = request.correlation_id or self._correlation_id
        while True:
            try:
                with self._keyed(digest) as key:
                    options["idempotency_key"] = request.idempotency_key or key
                    return with_key(
                        request.alias_key or key, lambda: self._worker.client.submit(request, **options)
                    )
            except QueueError as error:
                # Calls that differ only in which fields are set share a digest, so this key may be another's.
                if request.idempotency_key or not _is_reused_key(error):
                    raise

    @contextlib.contextmanager
    def _keyed(self, digest: str) -> Iterator[str]:
        digest = self._scoped(digest)
        # A `finally` must not run before the wait is over.
        if self._source.waits and not (self._source.returned or inside_step.get()):
            raise Waiting
        key = self._next_key(digest)
        try:
            # A thread that the job has started has no current span.
            with CurrentSpan(current_span(self._source.span)):
                yield key
        except Exception as error:
            if not _is_reused_key(error):
                self._unconfirmed[digest].append(key)  # the queue may have made the job all the same
            raise

    def _scoped(self, digest: str) -> str:
        """Later runs skip a step, and must not miscount equal calls for that."""
        return _digest([step, digest]) if (step := inside_step.get()) else digest

    def _next_key(self, digest: str) -> str:
        try:
            return self._unconfirmed.get(digest, []).pop()
        except IndexError:
            return f"{self._prefix}:{digest}:{next(self._repeats[digest])}"


def _is_reused_key(error: Exception) -> bool:
    return isinstance(error, QueueError) and error.code == ErrorCode.IDEMPOTENCY_KEY_REUSED


def _with_stable_args(request: JobRequest) -> JobRequest:
    """The same in every process, so that a retry's call is recognised."""
    try:
        return request.model_copy(update={"args": with_sorted_sets(request.args)})
    except ValueError as error:
        raise InvalidJob(f"args: not JSON ({error})") from None


def _digest(call: object, fields: dict[str, Any] | None = None) -> str:
    try:
        content = json.dumps(to_jsonable_python(call, include=fields), sort_keys=True)
    except ValueError as error:
        raise InvalidJob(f"args: not JSON ({error})") from None
    return hashlib.sha256(content.encode()).hexdigest()
