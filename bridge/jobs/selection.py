"""What travels over `/v1` to list, retry or cancel the jobs that match some filters."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from bridge.jobs.policies import Model
from bridge.jobs.status import Status
from bridge.jobs.wire import Id, Name

StatusFilter = Status | Literal["pending"]
BulkAction = Literal["retry", "cancel"]


class JobSelection(Model):
    """A job must match every filter that is given."""

    status: StatusFilter | None = Field(None, description="`pending` means scheduled, blocked or ready.")
    kind: Name | None = None
    queue: Name | None = None
    tenant: Id | None = None
    batch_id: Id | None = None
    parent_id: Id | None = Field(None, description="Finds the jobs and the messages that this job submitted.")
    correlation_id: Annotated[str, Field(min_length=1)] | None = Field(
        None, description="It also finds the job that a call was coalesced into."
    )
    key: Id | None = Field(None, description="The job's concurrency key.")
    empty_key: bool | None = Field(
        None, description="In place of `key`, for a concurrency limit without one."
    )
    group: Id | None = Field(None, description="The job's concurrency group, which defaults to its kind.")
    error_type: Id | None = Field(
        None, description="The class of the exception that its last attempt raised."
    )


class BulkActionRequest(JobSelection):
    """The body of `POST /v1/jobs/retry` and `POST /v1/jobs/cancel`."""

    all: bool = Field(False, description="It must be true if no filter is given.")
    dry_run: bool = Field(False, description="Counts the jobs, and changes none.")
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}-[01]-[0-9]{1,18}$")] | None = Field(
        None, description="The `next_cursor` of the dry run or of the call before, with the same filters."
    )


class BulkActionReply(BaseModel):
    jobs: dict[Status, int] = Field(description="The jobs acted on, counted by the status that they had.")
    left_alone: dict[Status, int] = Field(
        description="In a dry run, the matching jobs that are acted on only if `status` names them."
    )
    next_cursor: str | None = Field(
        description="Null when all is done. For a day, it stands for the jobs that the first call found."
    )
