"""The Python client of the queue."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from bridge.errors import explain
from bridge.jobs import wire
from bridge.jobs.arguments import InvalidJob
from bridge.jobs.connection import QueueConnection, QueueError, encode
from bridge.jobs.definition import JobOptions, kind_of
from bridge.jobs.wire import Batch, BatchPage, Job, JobPage, JobRequest, QueueReply, Status

Kind = str | Callable[..., Any]
Reply = TypeVar("Reply", bound=BaseModel)
Ending = TypeVar("Ending", Job, Batch)
Page = TypeVar("Page", JobPage, BatchPage)


class SubmitOptions(JobOptions, total=False):
    run_at: datetime | None
    batch_id: str | None
    idempotency_key: str | None
    correlation_id: str | None


def call(kind: Kind, args: Mapping[str, Any] | None = None, **options: Unpack[SubmitOptions]) -> JobRequest:
    """Describes a job for a bulk submit or a batch. `kind` is a name or a `@job` function."""
    try:
        return JobRequest.model_validate({"kind": _name(kind), "args": args or {}, **options})
    except ValidationError as error:
        raise InvalidJob(explain(error.errors())) from None


class Client:
    """Calls the queue at `url` (default `QUEUE_URL`) with `token` (default `QUEUE_TOKEN`). Thread-safe.

    Reads and submits are repeated for up to `patience` seconds while the queue is down or busy. Each
    submit carries an idempotency key, so that is safe. What still fails raises `QueueError`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 30) -> None:
        given = {"QUEUE_URL": url, "QUEUE_TOKEN": token}
        self._connection = QueueConnection.load(**{name: value for name, value in given.items() if value})
        self._http = httpx.Client(**self._connection.http_options())
        self._patience = patience

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self, kind: Kind, args: Mapping[str, Any] | None = None, **options: Unpack[SubmitOptions]
    ) -> wire.Submitted:
        return self._repeat(wire.Submitted, "POST", "jobs", _keyed(_body(call(kind, args, **options))))

    def submit_many(self, jobs: Iterable[JobRequest]) -> list[wire.AcceptedJob | wire.RefusedJob]:
        """Submits any number of `call(...)`s in order, each as if alone. Returns one result for each."""
        bodies = (_keyed(_body(each)) for each in jobs)
        results = []
        while chunk := list(itertools.islice(bodies, wire.MAX_JOBS)):
            results += self._bulk(chunk)
        return results

    def get(self, job_id: str) -> Job:
        return self._repeat(Job, "GET", f"jobs/{_segment(job_id)}")

    def wait(self, job_id: str, timeout: float = 60) -> Job:
        """Returns the job once it has ended, in whatever status. Raises `TimeoutError`."""
        return _once_ended(lambda: self.get(job_id), timeout)

    def jobs(
        self,
        *,
        status: Status | str | None = None,
        kind: Kind | None = None,
        queue: str | None = None,
        batch_id: str | None = None,
        correlation_id: str | None = None,
    ) -> Iterator[Job]:
        """Every matching job, newest first. Pages are fetched as they are needed."""
        filters = {"status": status, "queue": queue, "batch_id": batch_id, "correlation_id": correlation_id}
        for page in self._pages(JobPage, "jobs", kind=_name(kind) if kind else None, **filters):
            yield from page.jobs

    def cancel(self, job_id: str) -> Job:
        return self._send(Job, "POST", f"jobs/{_segment(job_id)}/cancel")

    def retry(self, job_id: str) -> Job:
        return self._send(Job, "POST", f"jobs/{_segment(job_id)}/retry")

    def delete(self, job_id: str) -> Job:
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
    ) -> Batch:
        """Creates the batch and all its jobs, or nothing. An open batch waits for `close_batch`."""
        callbacks = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
        body = {
            "jobs": [_body(each) for each in jobs],
            "open": open,
            "metadata": dict(metadata or {}),
            "idempotency_key": idempotency_key,
            **{event: _body(callback) for event, callback in callbacks.items() if callback},
        }
        return self._repeat(Batch, "POST", "batches", _keyed(body))

    def get_batch(self, batch_id: str) -> Batch:
        return self._repeat(Batch, "GET", f"batches/{_segment(batch_id)}")

    def wait_batch(self, batch_id: str, timeout: float = 60) -> Batch:
        """The batch once it has finished. Raises `TimeoutError`."""
        return _once_ended(lambda: self.get_batch(batch_id), timeout)

    def batches(self, *, status: wire.BatchStatus | None = None) -> Iterator[Batch]:
        for page in self._pages(BatchPage, "batches", status=status):
            yield from page.batches

    def close_batch(self, batch_id: str) -> Batch:
        return self._repeat(Batch, "POST", f"batches/{_segment(batch_id)}/close")

    def cancel_batch(self, batch_id: str) -> Batch:
        return self._send(Batch, "POST", f"batches/{_segment(batch_id)}/cancel")

    def pause_queue(self, name: str) -> QueueReply:
        return self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/pause")

    def resume_queue(self, name: str) -> QueueReply:
        return self._repeat(QueueReply, "POST", f"queues/{_segment(name)}/resume")

    def clear_queue(self, name: str) -> QueueReply:
        """Cancels the queue's pending jobs."""
        return self._send(QueueReply, "POST", f"queues/{_segment(name)}/clear")

    def stats(self) -> wire.Stats:
        return self._repeat(wire.Stats, "GET", "stats")

    def _bulk(self, bodies: list[dict[str, Any]]) -> list[wire.AcceptedJob | wire.RefusedJob]:
        try:
            return self._repeat(wire.BulkReply, "POST", "jobs/bulk", {"jobs": bodies}).results
        except QueueError as error:
            if error.status_code != 413:
                raise
            if half := len(bodies) // 2:
                return self._bulk(bodies[:half]) + self._bulk(bodies[half:])
            return [wire.RefusedJob(code=413, detail=str(error))]

    def _pages(self, shape: type[Page], path: str, **filters: str | None) -> Iterator[Page]:
        query = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self._repeat(shape, "GET", f"{path}?{httpx.QueryParams(query)}")
            yield page
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def _repeat(self, shape: type[Reply], method: str, path: str, body: object = None) -> Reply:
        """Like `_send`, but retries. Use it only for calls that do no harm if they arrive twice."""
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return self._send(shape, method, path, body)
            except QueueError as error:
                pause = max(min(pause * 2, 2), error.retry_after)
                if not error.transient or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)

    def _send(self, shape: type[Reply], method: str, path: str, body: object = None) -> Reply:
        try:
            content = None if body is None else encode(body)
        except (ValueError, TypeError) as error:
            raise InvalidJob(f"args: not JSON ({error})") from None
        if content and len(content) > wire.MAX_REQUEST_BYTES:
            raise QueueError(f"the request is larger than {wire.MAX_REQUEST_BYTES // 2**20} MiB", 413)
        try:
            reply = self._http.request(method, f"v1/{path}", content=content)
        except httpx.RequestError as error:
            raise self._connection.unreachable(error) from error
        return self._connection.read(reply, shape.model_validate_json)


def _once_ended(read: Callable[[], Ending], timeout: float) -> Ending:
    deadline, pause = time.monotonic() + timeout, 0.01
    while (latest := read()).ended_at is None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"still {latest.status} after {timeout:g} s")
        time.sleep(min(pause := pause * 1.5, 1, left))
    return latest


def _name(kind: Kind) -> str:
    return kind if isinstance(kind, str) else kind_of(kind)


def _body(request: JobRequest) -> dict[str, Any]:
    # Only what was given: a default sent along would count as overriding a declared option.
    return {name: value for name, value in request if name in request.model_fields_set}


def _keyed(body: dict[str, Any]) -> dict[str, Any]:
    return body | {"idempotency_key": body.get("idempotency_key") or uuid.uuid4().hex}


def _segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E")
