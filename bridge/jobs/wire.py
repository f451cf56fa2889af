"""What travels over `/v1`. Durations are seconds. No text may hold a lone surrogate."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, model_validator

from bridge.jobs.policies import (
    MAX_COUNT,
    MAX_KEY_LENGTH,
    Coalesce,
    Concurrency,
    KeyText,
    Model,
    NotAFlag,
    PositiveCount,
    PositiveSeconds,
    RateLimit,
    Seconds,
    WithoutNul,
)
from bridge.jobs.status import Status

MAX_REQUEST_BYTES = 16 * 2**20
MAX_CONTAINERS = 1_500_000  # a request has fewer arrays and objects, since each can take 200 bytes of memory
MAX_JOBS = 1000  # in a bulk submit, a claim, a page or a request for statuses
MAX_BATCH_JOBS = 10_000  # at creation; any number can join later
MAX_WAIT = 30
MAX_TRACEBACK = 32_768  # characters; the middle of a longer one is cut
MAX_NOTE = 500  # characters; the end of a longer progress note is cut
MAX_FAILED_ATTEMPTS = 100  # that are kept for one job; the oldest go first
MAX_TRACE_LINKS = 128  # of one job; later ones are left out


class ErrorCode(StrEnum):
    """Why a call was refused. A code never changes, but the wording of a `detail` may."""

    INVALID_REQUEST = "invalid_request"  # a 400 or 422 that has no code of its own
    INVALID_ARGUMENTS = "invalid_arguments"  # the job's declaration does not take them
    UNKNOWN_KIND = "unknown_kind"
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused"
    TOO_LARGE = "too_large"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    TOO_MANY_REQUESTS = "too_many_requests"
    NO_SUCH_CALL = "no_such_call"
    JOB_NOT_FOUND = "job_not_found"
    BATCH_NOT_FOUND = "batch_not_found"
    BATCH_CLOSED = "batch_closed"  # it has finished, or is being cancelled
    WRONG_STATUS = "wrong_status"  # the job's status does not allow the action
    DATABASE_UNAVAILABLE = "database_unavailable"
    INTERNAL_ERROR = "internal_error"


Outcome = Literal["created", "coalesced", "discarded", "dropped"]
BatchStatus = Literal["open", "running", "succeeded", "failed"]


def _iso_time(value: Any) -> datetime:
    # Left alone, pydantic would guess whether a number means seconds or milliseconds.
    try:
        return value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError("must be ISO 8601 with an offset, such as 2030-01-31T09:00:00Z") from None


def _text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) else None


TraceField = Annotated[str | None, BeforeValidator(_text_or_none)]  # a bad one is ignored, never refused
Name = Annotated[str, Field(min_length=1, max_length=256), WithoutNul]
Id = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH), WithoutNul]
JobOrder = Annotated[str, Field(pattern=r"^[0-9]{1,20}-[0-9]{1,20}$")]


class RequestBody(Model):
    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, body: Any) -> Any:
        """Many serializers write null for a field that was never set."""
        if isinstance(body, dict) and None in body.values():
            known = cls.model_fields
            return {name: value for name, value in body.items() if value is not None or name not in known}
        return body


class JobRequest(RequestBody):
    """The body of `POST /v1/jobs`. The last five fields override the headers of the same meaning."""

    kind: Name
    args: dict[str, Any] = Field(default_factory=dict)
    queue: Name = "default"
    priority: Annotated[int, Field(ge=-MAX_COUNT - 1, le=MAX_COUNT), NotAFlag] = 0
    tenant: KeyText | None = None
    delay: Seconds = 0
    run_at: Annotated[AwareDatetime, BeforeValidator(_iso_time)] | None = None
    expires: PositiveSeconds | None = None
    max_attempts: PositiveCount = 5
    retry_delay: Seconds = 3
    max_retry_delay: Seconds | None = None
    timeout: PositiveSeconds | None = None
    batch_id: Id | None = None
    concurrency: Concurrency | None = None
    coalesce: Coalesce | None = None
    rate_limit: RateLimit | None = None
    match_key_only: bool = False
    parent_id: Id | None = None
    alias_key: Id | None = Field(
        None, description="A second idempotency key. A repeat of either is a repeat."
    )
    idempotency_key: Id | None = None
    job_order: JobOrder | None = None
    correlation_id: str | None = None
    traceparent: TraceField = None
    tracestate: TraceField = None

    @model_validator(mode="after")
    def _one_start_time(self) -> Self:
        if self.delay and self.run_at:
            raise ValueError("give delay or run_at, not both")
        return self


class Submitted(BaseModel):
    """The answer to a submit."""

    job_id: str
    status: Status
    outcome: Outcome
    status_url: str


class BulkRequest(Model):
    jobs: list[JobRequest] = Field(max_length=MAX_JOBS)


class AcceptedJob(Submitted):
    code: Literal[202] = 202


class _Refusal(BaseModel):
    detail: str
    job_id: str | None = Field(
        None, description="With `idempotency_key_reused`, the first job of a key of 32 hexadecimal digits."
    )


class Problem(_Refusal):
    """The body of every error."""

    code: ErrorCode = Field(description="The cause of the error, for programs.")


class RefusedJob(_Refusal):
    code: int
    error_code: str | None = Field(None, description="The `code` of the error that it would have got alone.")


class BulkReply(BaseModel):
    results: list[AcceptedJob | RefusedJob]


class Batch(BaseModel):
    batch_id: str
    status: BatchStatus
    total_jobs: int
    pending_jobs: int
    completed_jobs: int
    failed_jobs: int
    progress_percentage: float
    metadata: dict[str, Any]
    reason: str | None
    created_at: datetime
    ended_at: datetime | None


class Progress(BaseModel):
    fraction: float
    note: str | None = None


class WaitsFor(BaseModel):
    """Any one of these wakes the job."""

    signals: list[str] = Field(description="The names of the signals.")
    children: list[str] = Field(description="The jobs whose ends it waits for. A submit token sees none.")
    until: datetime | None = Field(description="When a sleep ends, or a wait times out.")

    def __str__(self) -> str:
        causes = [f"the signal {name}" for name in self.signals] + [
            f"the job {each}" for each in self.children
        ]
        if self.until:
            causes.append(f"{self.until:%Y-%m-%d %H:%M:%S} UTC")
        return " or ".join(causes) or "a child"


class Job(BaseModel):
    """A job, whether read, listed or claimed."""

    job_id: str
    kind: str
    queue: str
    tenant: str | None = None
    status: Status
    attempt: int
    args: dict[str, Any]
    calls: list[dict[str, Any]] = Field(description="Every call's `args` under `collect`; otherwise empty.")
    result: Any
    error: str | None
    error_type: str | None = Field(None, description="The exception's class, if one caused `error`.")
    traceback: str | None = Field(None, description="Of `error`. Only worker and admin tokens see it.")
    progress: Progress | None = Field(None, description="What the latest attempt last reported.")
    reason: str | None
    cancelling: bool = Field(False, description="It is running, and has been cancelled.")
    waits_for: WaitsFor | None = Field(
        None, description="What a `scheduled` job is waiting for, if anything."
    )
    parent_id: str | None = Field(None, description="The job that submitted this one.")
    batch_id: str | None
    callback_of: Batch | None = Field(description="The batch, as it finished, whose callback this job is.")
    correlation_id: str | None
    traceparent: str | None = Field(None, description="The W3C trace context of its submit.")
    tracestate: str | None = None
    trace_links: list[str] = Field(default_factory=list, description="Each coalesced call's `traceparent`.")
    priority: int
    max_attempts: int
    timeout: float | None
    has_concurrency_limit: bool = Field(False, description="Its worker must stop it before its lease lapses.")
    has_rate_limit: bool = Field(
        False, description="Its start is counted at the claim, so it must be prompt."
    )
    suspect: bool = Field(False, description="It may have caused a crash, so it needs a process of its own.")
    crashed: bool = Field(False, description="It is a suspect that may run beside other suspects.")
    created_at: datetime
    run_at: datetime = Field(description="When it is due, or when it last became due.")
    started_at: datetime | None
    ended_at: datetime | None


class JobPage(BaseModel):
    jobs: list[Job]
    next_cursor: str | None


class FailedAttempt(BaseModel):
    attempt: int
    worker: str
    error: str | None
    error_type: str | None
    traceback: str | None
    started_at: datetime
    ended_at: datetime


class AttemptsReply(BaseModel):
    """The answer to `GET /v1/jobs/{job_id}/attempts`, oldest first."""

    attempts: list[FailedAttempt]


class StatusesRequest(Model):
    job_ids: list[str] = Field(max_length=MAX_JOBS)


class JobStatus(BaseModel):
    job_id: str
    status: Status
    error: str | None
    error_type: str | None = None
    reason: str | None


class StatusesReply(BaseModel):
    jobs: list[JobStatus]


class BatchRequest(RequestBody):
    """The body of `POST /v1/batches`. `metadata` reaches the callbacks in their `callback_of`."""

    jobs: list[JobRequest] = Field(default_factory=list, max_length=MAX_BATCH_JOBS)
    open: bool = False
    on_success: JobRequest | None = None
    on_failure: JobRequest | None = None
    on_finish: JobRequest | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    idempotency_key: Id | None = None


class MemberResult(BaseModel):
    job_id: str
    kind: str
    status: Status
    args: dict[str, Any]
    result: Any
    error: str | None
    error_type: str | None


class ResultPage(BaseModel):
    """The answer to `GET /v1/batches/{batch_id}/results`, in the order in which the jobs joined."""

    results: list[MemberResult]
    next_cursor: str | None


class BatchPage(BaseModel):
    batches: list[Batch]
    next_cursor: str | None


class WorkerScope(BaseModel):
    kinds: list[str] | None = Field(description="Null means all.")
    queues: list[str] | None = Field(description="Null means all.")


class WorkerSummary(BaseModel):
    name: str = Field(description="The worker's name.")
    takes: WorkerScope | None = Field(description="What it claims. Null until it has said so.")
    running: int = Field(description="How many leases it holds.")
    seen_at: datetime = Field(description="When it last called.")
    live: bool = Field(description="Whether it called in the last minute.")


class WorkerList(BaseModel):
    workers: list[WorkerSummary] = Field(description="The workers, by name.")


class Stats(BaseModel):
    jobs: dict[Status, int]
    queues: dict[str, dict[Status, int]]
    paused: list[str]


class QueueReply(BaseModel):
    """The answer to pause, resume and clear."""

    queue: str
    paused: bool
    cancelled: int = 0
