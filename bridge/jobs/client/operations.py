"""What the clients do, without the I/O. `Client` and `AsyncClient` differ only in how they take the steps."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, Unpack, cast
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from bridge.jobs import wire
from bridge.jobs.arguments.conversion import InvalidJob
from bridge.jobs.arguments.writing import SparseArgs
from bridge.jobs.calls import Kind, SubmitOptions, call, given_fields, kind_of
from bridge.jobs.client import queue_override
from bridge.jobs.client.connection import QueueConnection, QueueError
from bridge.jobs.client.io_steps import HttpStep, Steps, WaitStep
from bridge.jobs.encoding import encode
from bridge.jobs.selection import BulkAction, BulkActionReply, BulkActionRequest
from bridge.jobs.wire import Batch, BatchPage, ErrorCode, Job, JobPage, JobRequest, QueueReply, Status
from bridge.tracing.spans import current_context

T = TypeVar("T")
Reply = TypeVar("Reply", bound=BaseModel)
Ending = TypeVar("Ending", Job, Batch)
Page = TypeVar("Page", JobPage, BatchPage, wire.ResultPage)

Results = list[wire.AcceptedJob | wire.RefusedJob]
Pages = Iterator[Steps[list[T]]]  # run the steps of one page before asking for the next

_KEY_REUSED = ErrorCode.IDEMPOTENCY_KEY_REUSED


class Operations:
    def __init__(self, url: str | None, token: str | None, patience: float) -> None:
        given = {name: value for name, value in [("QUEUE_URL", url), ("QUEUE_TOKEN", token)] if value}
        self.connection = (
            queue_override.active.connection if queue_override.active else QueueConnection.load(**given)
        )
        self._patience = patience

    def submit(
        self, kind: Kind, args: Mapping[str, Any] | None = None, **options: Unpack[SubmitOptions]
    ) -> Steps[wire.Submitted]:
        """Submits a kind with its `args`, or a `function.call(...)`."""
        return self._create(wire.Submitted, "jobs", _keyed(given_fields(call(kind, args, **options))))

    def submit_many(self, jobs: Iterable[JobRequest]) -> Steps[Results]:
        """Submits any number of `call(...)`s in order, each as if alone. Returns one result for each.

        If one of them cannot be written as JSON, it raises `InvalidJob` and submits none. If the queue goes
        down on the way, the `QueueError` has the `results` of the calls that were answered.
        """
        bodies = [_keyed(given_fields(each)) for each in jobs]
        encoded = [_encoded(body, f"jobs.{number}.args") for number, body in enumerate(bodies)]
        results: Results = []
        try:
            for start in range(0, len(encoded), wire.MAX_JOBS):
                yield from self._bulk(encoded[start : start + wire.MAX_JOBS], results)
            for number, (body, result) in enumerate(zip(bodies, results, strict=True)):
                reused = isinstance(result, wire.RefusedJob) and result.error_code == _KEY_REUSED
                if reused and (full := _in_full(body)) != body:
                    yield from self._bulk([_encoded(full)], results)
                    results[number] = results.pop()
        except QueueError as error:
            error.results = results
            raise
        return results

    def get(self, job_id: str) -> Steps[Job]:
        return self._repeat(Job, "GET", f"jobs/{_segment(job_id)}")

    def wait(self, job_id: str, timeout: float = 60) -> Steps[Job]:
        """Returns the job once it has ended, in whatever status. Raises `TimeoutError`."""
        return _once_ended(lambda: self.get(job_id), timeout)

    def attempts(self, job_id: str) -> Steps[list[wire.FailedAttempt]]:
        """The job's failed attempts, oldest first."""
        reply = yield from self._repeat(wire.AttemptsReply, "GET", f"jobs/{_segment(job_id)}/attempts")
        return reply.attempts

    def jobs(
        self,
        *,
        status: Status | str | None = None,
        kind: str | Callable[..., Any] | None = None,
        queue: str | None = None,
        batch_id: str | None = None,
        correlation_id: str | None = None,
        key: str | None = None,
        group: str | None = None,
    ) -> Pages[Job]:
        """Every matching job, newest first. Pages are fetched as they are needed."""
        filters = {"status": status, "queue": queue, "batch_id": batch_id, "correlation_id": correlation_id}
        filters |= {"kind": kind_of(kind) if kind else None, "key": key, "group": group}
        return self._pages(JobPage, lambda page: page.jobs, "jobs", **filters)

    def cancel(self, job_id: str) -> Steps[Job]:
        return self._send(Job, "POST", f"jobs/{_segment(job_id)}/cancel")

    def retry(self, job_id: str) -> Steps[Job]:
        return self._send(Job, "POST", f"jobs/{_segment(job_id)}/retry")

    def act_on_jobs(self, action: BulkAction, request: BulkActionRequest) -> Steps[BulkActionReply]:
        """Retries or cancels some of the jobs that match. Repeat it with `next_cursor` until that is None."""
        content = encode(request.model_dump(exclude_defaults=True))
        return self._send(BulkActionReply, "POST", f"jobs/{action}", content)

    def delete(self, job_id: str) -> Steps[Job]:
        return self._send(Job, "DELETE", f"jobs/{_segment(job_id)}")

    def create_batch(
        self,
        jobs: Iterable[JobRequest] = (),
        *,
        open: bool = False,
        on_success: JobRequest | None = None,
        on_failure: JobRequest | None = None,
        on_finish: JobRequest | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[Batch]:
        """Creates the batch and all its jobs, or nothing. An open batch waits for `close_batch`."""
        callbacks = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
        body = {
            "jobs": [given_fields(each) for each in jobs],
            "open": open,
            "metadata": dict(metadata or {}),
            "idempotency_key": idempotency_key,
            **{event: given_fields(callback) for event, callback in callbacks.items() if callback},
        }
        return self._create(Batch, "batches", _keyed(body))

    def get_batch(self, batch_id: str) -> Steps[Batch]:
        return self._repeat(Batch, "GET", f"batches/{_segment(batch_id)}")

    def wait_batch(self, batch_id: str, timeout: float = 60) -> Steps[Batch]:
        """The batch once it has finished. Raises `TimeoutError`."""
        return _once_ended(lambda: self.get_batch(batch_id), timeout)

    def batches(self, *, status: wire.BatchStatus | None = None) -> Pages[Batch]:
        return self._pages(BatchPage, lambda page: page.batches, "batches", status=status)

    def batch_results(self, batch_id: str) -> Pages[wire.MemberResult]:
        """How each of the batch's jobs has fared, in the order in which they joined."""
        path = f"batches/{_segment(batch_id)}/results"
        return self._pages(wire.ResultPage, lambda page: page.results, path)

    def close_batch(self, batch_id: str) -> Steps[Batch]:
        return self._repeat(Batch, "POST", f"batches/{_segment(batch_id)}/close")

    def cancel_batch(self, batch_id: str) -> Steps[Batch]:
        return self._send(Batch, "POST", f"batches/{_segment(batch_id)}/cancel")

    def pause_queue(self, name: str) -> Steps[QueueReply]:
        return self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/pause")

    def resume_queue(self, name: str) -> Steps[QueueReply]:
        return self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/resume")

    def clear_queue(self, name: str) -> Steps[QueueReply]:
        """Cancels the queue's pending jobs."""
        return self._send(QueueReply, "POST", f"queues/{_segment(name)}/clear")

    def workers(self) -> Steps[list[wire.WorkerSummary]]:
        """The workers that called in the last minute or that hold a lease."""
        return (yield from self._repeat(wire.WorkerList, "GET", "workers")).workers

    def stats(self) -> Steps[wire.Stats]:
        return self._repeat(wire.Stats, "GET", "stats")

    def _create(self, shape: type[Reply], path: str, body: dict[str, Any]) -> Steps[Reply]:
        try:
            return (yield from self._repeat(shape, "POST", path, _encoded(body)))
        except QueueError as error:
            if error.code != _KEY_REUSED or (full := _in_full(body)) == body:
                raise
        return (yield from self._repeat(shape, "POST", path, _encoded(full)))

    def _bulk(self, bodies: list[bytes], results: Results) -> Steps[None]:
        """Adds to `results`. A request that is refused whole is halved, until the job to blame is alone."""
        content = b'{"jobs":[%b]}' % b",".join(bodies)
        try:
            results += (yield from self._repeat(wire.BulkReply, "POST", "jobs/bulk", content)).results
        except QueueError as error:
            if error.status_code not in (413, 422):
                raise
            if half := len(bodies) // 2:
                yield from self._bulk(bodies[:half], results)
                yield from self._bulk(bodies[half:], results)
            else:
                results += [wire.RefusedJob(code=error.status_code, error_code=error.code, detail=str(error))]

    def _pages(
        self, shape: type[Page], items: Callable[[Page], list[T]], path: str, **filters: str | None
    ) -> Pages[T]:
        query = {name: value for name, value in filters.items() if value is not None}

        def fetch() -> Steps[list[T]]:
            page = yield from self._repeat(shape, "GET", f"{path}?{httpx.QueryParams(query)}")
            query["cursor"] = page.next_cursor or ""
            return items(page)

        yield fetch()
        while query["cursor"]:
            yield fetch()

    def _repeat(self, shape: type[Reply], method: str, path: str, content: bytes = b"") -> Steps[Reply]:
        """Like `_send`, but retries. Use it only for calls that do no harm if they arrive twice."""
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return (yield from self._send(shape, method, path, content))
            except QueueError as error:
                pause = max(min(pause * 2, 2), error.retry_after)
                if not error.transient or time.monotonic() + pause > deadline:
                    raise
            yield pause

    def _send(self, shape: type[Reply], method: str, path: str, content: bytes = b"") -> Steps[Reply]:
        if len(content) > wire.MAX_REQUEST_BYTES:
            text = f"the request is larger than {wire.MAX_REQUEST_BYTES // 2**20} MiB"
            raise QueueError(text, 413, code=ErrorCode.TOO_LARGE)
        reply = yield HttpStep(method, f"v1/{path}", content, current_context().headers())
        if isinstance(reply, httpx.RequestError):
            raise self.connection.unreachable(reply) from reply
        assert isinstance(reply, httpx.Response)
        return self.connection.read(
            reply.status_code, reply.headers, reply.content, shape.model_validate_json
        )


def _once_ended(read: Callable[[], Steps[Ending]], timeout: float) -> Steps[Ending]:
    return cast(Ending, (yield WaitStep(read, timeout)))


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
