"""A claimed job as the process that runs it reads it."""

from datetime import datetime
from typing import Any

import msgspec
from opentelemetry.trace import INVALID_SPAN

from bridge.worker.reports import Ticket


class JobToRun(msgspec.Struct, gc=False):
    """The fields of a `wire.Job` that are needed to call its function, and the whole of it as JSON."""

    job_id: str
    attempt: int
    kind: str
    args: dict[str, Any]
    correlation_id: str | None
    started_at: datetime
    queue: str
    batch_id: str | None
    traceparent: str | None = None
    tracestate: str | None = None
    trace_links: tuple[str, ...] = ()
    span: Any = INVALID_SPAN  # these two are set when the attempt starts
    trace_id: str | None = None
    json: bytes = b""
    ticket: Ticket = Ticket("", 0)
    must_stop: bool = False
    knows_it_must_stop: bool = False
    waits: bool = False
    returned: bool = False

    @staticmethod
    def read(json: bytes) -> "JobToRun":
        job = _DECODER.decode(json)
        job.json, job.ticket = json, Ticket(job.job_id, job.attempt)
        return job

    @property
    def labels(self) -> dict[str, object]:
        return {
            "job_id": self.job_id,
            "attempt": self.attempt,
            "kind": self.kind,
            "correlation_id": self.correlation_id,
            **({"trace_id": self.trace_id} if self.trace_id else {}),
        }


_DECODER = msgspec.json.Decoder(JobToRun)
