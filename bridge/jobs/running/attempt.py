"""What a running job needs of its worker, and how it asks the queue through that."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from opentelemetry.trace import Span

from bridge.jobs.arguments.results import PLAIN_JSON, ResultType
from bridge.jobs.client.clients import Client
from bridge.jobs.client.connection import QueueError
from bridge.jobs.wire import MAX_REQUEST_BYTES, ErrorCode

MAX_ENTRY_BYTES = MAX_REQUEST_BYTES - 2**16  # of a report or an ask; it leaves room for the rest of a request

# The name and number of the step whose function is running.
inside_step: ContextVar[tuple[str, int] | None] = ContextVar("inside_step", default=None)


class AttemptSource(Protocol):
    """A claimed job, as a worker holds it."""

    job_id: str
    attempt: int
    json: bytes
    span: Span
    must_stop: bool
    knows_it_must_stop: bool
    waits: bool  # it has raised `Waiting`
    returned: bool  # only its hooks still run

    @property
    def labels(self) -> Mapping[str, object]:
        """What its log lines carry."""


@dataclass(frozen=True)
class WorkerAccess:
    client: Client
    on_progress: Callable[[Any, float, str | None], None]  # takes the `AttemptSource`, a fraction and a note
    ask: Callable[[bytes], Future[bytes]]  # takes a `work.Ask`, and gives a `work.AskAnswer`
    result_type_of: Callable[[str], ResultType] = lambda _kind: PLAIN_JSON


class RecordedStep(msgspec.Struct):
    """The fields of a `steps.Step` that its job needs."""

    position: int
    type: str
    name: str
    number: int
    status: str
    result: msgspec.Raw
    child_id: str | None = None
    child_kind: str | None = None


class _Refusal(msgspec.Struct):
    detail: str
    code: int
    error_code: str | None = None


class Answer(msgspec.Struct):
    """A `work.AskAnswer`."""

    steps: list[RecordedStep] = []
    more: bool = False
    published: dict[str, Any] | None = None
    lost: bool = False
    refused: _Refusal | None = None


_DECODER = msgspec.json.Decoder(Answer)


def ask(source: AttemptSource, worker: WorkerAccess, field: str, json: bytes) -> Future[bytes]:
    if len(json) > MAX_ENTRY_BYTES:
        raise QueueError(f"it is larger than {MAX_REQUEST_BYTES // 2**20} MiB", 413, code=ErrorCode.TOO_LARGE)
    entry = {"job_id": source.job_id, "attempt": source.attempt, field: msgspec.Raw(json)}
    return worker.ask(msgspec.json.encode(entry))


def read_answer(source: AttemptSource, json: bytes) -> Answer:
    """Raises `QueueError` for a refusal, and `CancelledError` if the attempt is over."""
    answer = _DECODER.decode(json)
    if answer.lost:
        source.must_stop = source.knows_it_must_stop = True
        raise asyncio.CancelledError
    if refusal := answer.refused:
        raise QueueError(refusal.detail, refusal.code, code=refusal.error_code)
    return answer


class Blocking:
    """With this, a coroutine never yields, so that one piece of code serves plain and async jobs."""

    @staticmethod
    async def answer(asked: Future[bytes]) -> bytes:
        return asked.result()

    @staticmethod
    async def call(function: Callable[[], Any]) -> Any:
        return function()


class Awaiting(Blocking):
    @staticmethod
    async def answer(asked: Future[bytes]) -> bytes:
        return await asyncio.wrap_future(asked)

    @staticmethod
    async def call(function: Callable[[], Any]) -> Any:
        """A plain function runs in a thread, since it may block."""
        result = function() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function)
        return await result if inspect.isawaitable(result) else result


Io = type[Blocking]
