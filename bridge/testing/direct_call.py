"""`as_job`: lets a test call a function that uses `current_job()`, with no queue."""

import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn, Unpack, cast

from bridge.errors import BridgeError
from bridge.jobs.client.clients import Client
from bridge.jobs.encoding import encode
from bridge.jobs.job_function import SubmitOptions
from bridge.jobs.messages import PublishedMessage
from bridge.jobs.running.attempt import WorkerAccess
from bridge.jobs.running.running_job import RunningAttempt, running
from bridge.jobs.status import Status
from bridge.jobs.wire import Job, JobRequest, Progress, Submitted
from bridge.jobs.work import Ask
from bridge.worker.execution.job_to_run import JobToRun


@dataclass(frozen=True)
class DirectCall:
    """What the function did through `current_job()`, in order."""

    progress: list[Progress] = field(default_factory=list)
    children: list[JobRequest] = field(default_factory=list)
    published: list[PublishedMessage] = field(default_factory=list)


def _answer(called: DirectCall, json: bytes) -> Future[bytes]:
    """A step is simply called, and a sleep is over at once."""
    ask, answer = Ask.model_validate_json(json), Future[bytes]()
    if ask.publish:
        fields = {name: getattr(ask.publish, name) for name in PublishedMessage.model_fields}
        called.published.append(PublishedMessage(**fields))
    elif ask.step and ask.step.type in ("signal", "child"):
        raise BridgeError("as_job() has no queue to wait in; run this job in an InProcessQueue")
    steps = [{**dict(ask.step), "position": 1, "status": "succeeded"}] if ask.step else []
    answer.set_result(encode({"steps": steps, "published": _submitted()}))
    return answer


class _RecordingClient:
    def __init__(self, called: DirectCall) -> None:
        self._called = called

    def submit(self, request: JobRequest, **_options: Unpack[SubmitOptions]) -> Submitted:
        self._called.children.append(request)
        return _submitted()

    def __getattr__(self, name: str) -> NoReturn:
        raise BridgeError("as_job() has no queue to read a batch from; run this job in an InProcessQueue")


@contextmanager
def as_job(**fields: Any) -> Iterator[DirectCall]:
    """Inside it, `current_job()` is a first attempt with these fields, such as `attempt=3`.

    with as_job() as called:
        export("berlin")
    assert called.children == [notify.call(shop="berlin")]
    """
    if unknown := fields.keys() - Job.model_fields.keys():
        raise BridgeError(f"a job has no field {min(unknown)!r}")
    called = DirectCall()

    def keep_progress(_job: object, fraction: float, note: str | None) -> None:
        called.progress.append(Progress(fraction=fraction, note=note))

    source = JobToRun.read(encode(Job.model_validate({**_first_attempt(), **fields})))
    worker = WorkerAccess(cast(Client, _RecordingClient(called)), keep_progress, partial(_answer, called))
    token = running.set(RunningAttempt(source, worker))
    try:
        yield called
    finally:
        running.reset(token)


def _submitted() -> Submitted:
    job_id = uuid.uuid4().hex
    return Submitted(job_id=job_id, status=Status.READY, outcome="created", status_url=f"/v1/jobs/{job_id}")


def _first_attempt() -> Mapping[str, Any]:
    return {
        **{name: None for name, each in Job.model_fields.items() if each.is_required()},
        **JobRequest(kind="test").model_dump(),
        **dict.fromkeys(["created_at", "run_at", "started_at"], datetime.now(UTC)),
        "job_id": uuid.uuid4().hex,
        "status": Status.RUNNING,
        "attempt": 1,
        "calls": [],
    }
