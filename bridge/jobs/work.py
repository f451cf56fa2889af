"""What travels over `POST /v1/work`, between workers and the queue."""

from typing import Annotated, Any, Self

from pydantic import AwareDatetime, BaseModel, Field, SkipValidation, model_validator

from bridge.jobs.messages import PublishRequest
from bridge.jobs.policies import MAX_KEY_LENGTH, Count, Model, NotAFlag, Seconds
from bridge.jobs.steps import Step, StepRequest
from bridge.jobs.wire import MAX_JOBS, MAX_WAIT, Id, Job, Name, RefusedJob, RequestBody, Submitted


class AttemptId(Model):
    """Names one attempt of a job."""

    job_id: str = Field(max_length=MAX_KEY_LENGTH)
    attempt: Count


class Finished(AttemptId):
    ok: bool
    result: Any = None
    error: str | None = None
    error_type: str | None = None
    traceback: str | None = None
    retry: bool = True
    retry_after: Seconds | None = Field(None, description="Runs it again this much later, with no failure.")
    waits: bool = Field(False, description="Runs it again when one of this attempt's waits is over.")
    failed_child: Id | None = Field(
        None, description="The child that failed it. A retry looks at that again."
    )
    unfit: bool = Field(False, description="This worker's version of the job does not take these `args`.")
    suspect: bool = Field(False, description="Its process had to be killed, so it should run alone.")


class Crashed(AttemptId):
    error: str = "the process that ran it died"


class Unstarted(AttemptId):
    started_at: AwareDatetime = Field(description="The job's, since the next claim gets the same `attempt`.")


class Renewal(AttemptId):
    stuck: bool = Field(False, description="It was named in `lost`, and cannot be stopped yet.")


class ProgressReport(AttemptId):
    fraction: Annotated[float, Field(ge=0, le=1), NotAFlag]
    note: str | None = None


class Ask(AttemptId):
    """A running attempt asks for one of three things, and waits for the answer. A repeat does no harm."""

    step: StepRequest | None = Field(None, description="Records a step, or looks whether a wait is over.")
    recall: Count | None = Field(None, description="Reads the steps after this `position`, or from 0.")
    publish: PublishRequest | None = Field(None, description="Stores a message for a bridge to send.")

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if [self.step, self.recall, self.publish].count(None) != 2:
            raise ValueError("give one of step, recall and publish")
        return self


class AskAnswer(BaseModel):
    steps: list[Step] = Field(
        default_factory=list, description="The step as it is recorded, or a page of them."
    )
    more: bool = Field(False, description="More steps follow this page.")
    published: Submitted | None = Field(None, description="The job that holds the message.")
    lost: bool = Field(False, description="The attempt is over, so nothing was recorded. Stop it.")
    refused: RefusedJob | None = Field(None, description="Why nothing was recorded or stored.")


class WorkRequest(RequestBody):
    """The body of `POST /v1/work`. `queues` and `kinds` default to all."""

    worker: Name
    claim: Annotated[int, Field(ge=0, le=MAX_JOBS)] = 0
    suspects: Annotated[int, Field(ge=0, le=1, description="How many may be suspects without `crashed`.")] = 1
    queues: list[Name] | None = None
    kinds: list[Name] | None = None
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT)] = 0
    lease: Annotated[Seconds, Field(ge=1)] = 60
    finished: list[Finished] = Field(default_factory=list)
    crashed: list[Crashed] = Field(default_factory=list)
    release: list[AttemptId] = Field(default_factory=list)
    unstarted: list[Unstarted] = Field(default_factory=list)
    renew: list[Renewal] = Field(default_factory=list)
    progress: list[ProgressReport] = Field(default_factory=list)
    asks: list[SkipValidation[Ask]] = Field(
        default_factory=list, max_length=MAX_JOBS, description="They come first, and each is refused alone."
    )
    call_id: Name | None = Field(None, description="A random name for this call, for `unanswered`.")
    unanswered: list[Name] | None = Field(None, description="Earlier calls whose answers never came.")
    leaving: bool = Field(False, description="The worker is exiting, and no longer counts as live.")
    declared: dict[Name, list[Name]] | None = Field(None, description="By kind, the options on its `@job`.")


class WorkReply(BaseModel):
    jobs: list[Job]
    lost: list[str]
    answers: list[AskAnswer] = Field(default_factory=list, description="One for each of `asks`, in order.")
    unenforced: dict[str, list[str]] | None = Field(
        None, description="The part of `declared` that this queue was not given with `--jobs`."
    )
