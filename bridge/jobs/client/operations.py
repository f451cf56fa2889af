"""What the clients do. `Client` and `AsyncClient` differ only in the I/O that they give it."""

import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from bridge.audit import Action, AuditPage
from bridge.jobs import wire
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.writing import SparseArgs
from bridge.jobs.calls import Kind, call, given_fields, kind_of, refuse_secrets
from bridge.jobs.client import queue_override
from bridge.jobs.client.client_io import ClientIo
from bridge.jobs.client.connection import QueueConnection, QueueError
from bridge.jobs.encoding import encode
from bridge.jobs.job_function import SubmitOptions
from bridge.jobs.selection import BulkAction, BulkActionReply, BulkActionRequest
from bridge.jobs.status import Status
from bridge.jobs.steps import ChildJob, SignalReply, Step, StepPage
from bridge.jobs.stories import Stories, Story
from bridge.jobs.wire import Batch, BatchPage, ErrorCode, Job, JobPage, JobRequest, QueueReply
from bridge.tracing.spans import current_context

T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)
Page = TypeVar("Page", JobPage, BatchPage, wire.ResultPage, StepPage, AuditPage)

Results = list[wire.AcceptedJob | wire.RefusedJob]

_KEY_REUSED = ErrorCode.IDEMPOTENCY_KEY_REUSED


class Operations:
    def __init__(self, connection: QueueConnection, io: ClientIo, patience: float) -> None:
        self._connection, self._own_io, self._patience = connection, io, patience

    async def submit(
        self, kind: Kind, args: Mapping[str, Any] | None = None, **options: Unpack[SubmitOptions]
    ) -> wire.Submitted:
        """Submits a kind with its `args`, or a `function.call(...)`."""
        return await self._create(wire.Submitted, "jobs", _keyed(given_fields(call(kind, args, **options))))

    async def submit_many(self, jobs: Iterable[JobRequest]) -> Results:
        """Submits any number of `call(...)`s in order, each as if alone. Returns one result for each.

        If one of them cannot be written as JSON, it raises `InvalidJob` and submits none. If the queue goes
        down on the way, the `QueueError` has the `results` of the calls that were answered.
        """
        bodies = [_keyed(given_fields(each)) for each in jobs]
        encoded = [_encoded(body, f"jobs.{number}.args") for number, body in enumerate(bodies)]
        results: Results = []
        try:
            for start in range(0, len(encoded), wire.MAX_JOBS):
                await self._bulk(encoded[start : start + wire.MAX_JOBS], results)
            for number, (body, result) in enumerate(zip(bodies, results, strict=True)):
                reused = isinstance(result, wire.RefusedJob) and result.error_code == _KEY_REUSED
                if reused and (full := _in_full(body)) != body:
                    await self._bulk([_encoded(full)], results)
                    results[number] = results.pop()
        except QueueError as error:
            error.results = results
            raise
        return results

    async def signal(self, name: str, data: Any = None, *, idempotency_key: str | None = None) -> None:
        """Wakes the jobs that wait for this name, and those that will within 30 days."""
        refuse_secrets(data, "data")
        body = _keyed({"name": name, "data": data, "idempotency_key": idempotency_key})
        await self._repeat(SignalReply, "POST", "signals", _encoded(body, "data"))

    async def get(self, job_id: str) -> Job:
        return await self._repeat(Job, "GET", f"jobs/{_segment(job_id)}")

    async def wait(self, job_id: str, timeout: float = 60) -> Job:
        """Returns the job once it has ended, in whatever status. Raises `TimeoutError`."""
        return await self._io.once_ended(lambda: self.get(job_id), timeout)

    async def attempts(self, job_id: str) -> list[wire.FailedAttempt]:
        """The job's failed attempts, oldest first."""
        reply = await self._repeat(wire.AttemptsReply, "GET", f"jobs/{_segment(job_id)}/attempts")
        return reply.attempts

    def steps(self, job_id: str) -> AsyncIterator[Step]:
        """The job's steps and waits, in the order in which they were recorded."""
        return self._pages(StepPage, lambda page: page.steps, f"jobs/{_segment(job_id)}/steps")

    async def children(self, job_id: str) -> list[ChildJob]:
        """The latest 100 jobs that this job submitted. An admin reads them all with `jobs(parent_id=...)`."""
        return (await self._repeat(StepPage, "GET", f"jobs/{_segment(job_id)}/steps?results=false")).children

    async def story(self, job_id: str) -> Story:
        """The job with its steps and descendants, and why any of them waits."""
        return await self._repeat(Story, "GET", f"jobs/{_segment(job_id)}/story")

    async def stories(self, search: str) -> Stories:
        """The same for every job with this id or correlation id, starting from its first ancestor."""
        return await self._repeat(Stories, "GET", f"stories?search={_segment(search)}")

    def jobs(
        self,
        *,
        status: Status | str | None = None,
        kind: str | Callable[..., Any] | None = None,
        queue: str | None = None,
        tenant: str | None = None,
        batch_id: str | None = None,
        parent_id: str | None = None,
        correlation_id: str | None = None,
        key: str | None = None,
        empty_key: bool | None = None,
        group: str | None = None,
        error_type: str | None = None,
    ) -> AsyncIterator[Job]:
        """Every matching job, newest first. Pages are fetched as they are needed."""
        filters = {"status": status, "queue": queue, "batch_id": batch_id, "correlation_id": correlation_id}
        filters |= {"kind": kind_of(kind) if kind else None, "key": key, "group": group, "tenant": tenant}
        others = {"parent_id": parent_id, "empty_key": empty_key, "error_type": error_type}
        return self._pages(JobPage, lambda page: page.jobs, "jobs", **filters, **others)

    async def cancel(self, job_id: str) -> Job:
        return await self._send(Job, "POST", f"jobs/{_segment(job_id)}/cancel")

    async def retry(self, job_id: str) -> Job:
        return await self._send(Job, "POST", f"jobs/{_segment(job_id)}/retry")

    async def act_on_jobs(self, action: BulkAction, request: BulkActionRequest) -> BulkActionReply:
        """Retries or cancels some of the jobs that match. Repeat it with `next_cursor` until that is None."""
        content = encode(request.model_dump(exclude_defaults=True))
        return await self._send(BulkActionReply, "POST", f"jobs/{action}", content)

    async def delete(self, job_id: str) -> Job:
        return await self._send(Job, "DELETE", f"jobs/{_segment(job_id)}")

    async def create_batch(
        self,
        jobs: Iterable[JobRequest] = (),
        *,
        open: bool = False,
        on_success: JobRequest | None = None,
        on_failure: JobRequest | None = None,
        on_finish: JobRequest | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Batch:
        """Creates the batch and all its jobs, or nothing. An open batch waits for `close_batch`."""
        callbacks = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
        body = {
            "jobs": [given_fields(each) for each in jobs],
            "open": open,
            "metadata": dict(metadata or {}),
            "idempotency_key": idempotency_key,
            **{event: given_fields(callback) for event, callback in callbacks.items() if callback},
        }
        return await self._create(Batch, "batches", _keyed(body))

    async def get_batch(self, batch_id: str) -> Batch:
        return await self._repeat(Batch, "GET", f"batches/{_segment(batch_id)}")

    async def wait_batch(self, batch_id: str, timeout: float = 60) -> Batch:
        """The batch once it has finished. Raises `TimeoutError`."""
        return await self._io.once_ended(lambda: self.get_batch(batch_id), timeout)

    def batches(self, *, status: wire.BatchStatus | None = None) -> AsyncIterator[Batch]:
        return self._pages(BatchPage, lambda page: page.batches, "batches", status=status)

    def batch_results(self, batch_id: str) -> AsyncIterator[wire.MemberResult]:
        """How each of the batch's jobs has fared, in the order in which they joined."""
        path = f"batches/{_segment(batch_id)}/results"
        return self._pages(wire.ResultPage, lambda page: page.results, path)

    async def close_batch(self, batch_id: str) -> Batch:
        return await self._repeat(Batch, "POST", f"batches/{_segment(batch_id)}/close")

    async def cancel_batch(self, batch_id: str) -> Batch:
        return await self._send(Batch, "POST", f"batches/{_segment(batch_id)}/cancel")

    async def pause_queue(self, name: str) -> QueueReply:
        return await self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/pause")

    async def resume_queue(self, name: str) -> QueueReply:
        return await self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/resume")

    async def clear_queue(self, name: str) -> QueueReply:
        """Cancels the queue's pending jobs."""
        return await self._send(QueueReply, "POST", f"queues/{_segment(name)}/clear")

    async def workers(self) -> list[wire.WorkerSummary]:
        """The workers that called in the last minute or that hold a lease."""
        return (await self._repeat(wire.WorkerList, "GET", "workers")).workers

    def audit(self) -> AsyncIterator[Action]:
        """What operators did to jobs, batches and queues, newest first."""
        return self._pages(AuditPage, lambda page: page.actions, "audit")

    async def stats(self) -> wire.Stats:
        return await self._repeat(wire.Stats, "GET", "stats")

    async def _create(self, shape: type[Reply], path: str, body: dict[str, Any]) -> Reply:
        try:
            return await self._repeat(shape, "POST", path, _encoded(body))
        except QueueError as error:
            if error.code != _KEY_REUSED or (full := _in_full(body)) == body:
                raise
        return await self._repeat(shape, "POST", path, _encoded(full))

    async def _bulk(self, bodies: list[bytes], results: Results) -> None:
        """Adds to `results`. A request that is refused whole is halved, until the job to blame is alone."""
        content = b'{"jobs":[%b]}' % b",".join(bodies)
        try:
            results += (await self._repeat(wire.BulkReply, "POST", "jobs/bulk", content)).results
        except QueueError as error:
            if error.status_code not in (413, 422):
                raise
            if half := len(bodies) // 2:
                await self._bulk(bodies[:half], results)
                await self._bulk(bodies[half:], results)
            else:
                results += [wire.RefusedJob(code=error.status_code, error_code=error.code, detail=str(error))]

    def _pages(
        self, shape: type[Page], items: Callable[[Page], list[T]], path: str, **filters: str | bool | None
    ) -> AsyncIterator[T]:
        async def fetch(cursor: str | None) -> tuple[list[T], str | None]:
            query = {
                name: value for name, value in (filters | {"cursor": cursor}).items() if value is not None
            }
            page = await self._repeat(shape, "GET", f"{path}?{httpx.QueryParams(query)}")
            return items(page), page.next_cursor

        return _Listing(fetch)

    async def _repeat(self, shape: type[Reply], method: str, path: str, content: bytes = b"") -> Reply:
        """Like `_send`, but retries. Use it only for calls that do no harm if they arrive twice."""
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return await self._send(shape, method, path, content)
            except QueueError as error:
                pause = max(min(pause * 2, 2), error.retry_after)
                if not error.transient or time.monotonic() + pause > deadline:
                    raise
            await self._io.sleep(pause)

    async def _send(self, shape: type[Reply], method: str, path: str, content: bytes = b"") -> Reply:
        if len(content) > wire.MAX_REQUEST_BYTES:
            text = f"the request is larger than {wire.MAX_REQUEST_BYTES // 2**20} MiB"
            raise QueueError(text, 413, code=ErrorCode.TOO_LARGE)
        headers = current_context().headers()
        try:
            reply = await self._io.request(method, f"v1/{path}", content=content, headers=headers)
        except httpx.RequestError as error:
            raise self._connection.unreachable(error) from error
        return self._connection.read(
            reply.status_code, reply.headers, reply.content, shape.model_validate_json
        )

    @property
    def _io(self) -> ClientIo:
        override = queue_override.active
        return override.in_place_of[type(self._own_io)] if override else self._own_io


class _Listing(AsyncIterator[T]):
    """Not a generator, since an event loop that ends would close one that a blocking client still reads."""

    def __init__(self, fetch: Callable[[str | None], Awaitable[tuple[list[T], str | None]]]) -> None:
        self._fetch, self._items, self._more = fetch, deque[T](), True
        self._cursor: str | None = None

    async def __anext__(self) -> T:
        while not self._items:
            if not self._more:
                raise StopAsyncIteration
            items, self._cursor = await self._fetch(self._cursor)
            self._items, self._more = deque(items), bool(self._cursor)
        return self._items.popleft()


def _encoded(body: object, field: str = "args") -> bytes:
    try:
        return encode(body)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidJob(f"{field}: not JSON ({error})") from None


def _in_full(body: Any) -> Any:
    """A submit or a batch with every field of its models, as the receipts of version 0.2 know it."""
    if isinstance(body, SparseArgs):
        return body.in_full()
    if isinstance(body, list):
        return list(map(_in_full, body))
    return {name: _in_full(each) for name, each in body.items()} if isinstance(body, dict) else body


def _keyed(body: dict[str, Any]) -> dict[str, Any]:
    return body | {"idempotency_key": body.get("idempotency_key") or uuid.uuid4().hex}


def _segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")
