"""What travels over `/v1` about steps and signals. A wait is a step that can be unfinished."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from bridge.jobs.policies import Count, Model, Seconds, WithoutNul
from bridge.jobs.status import Status
from bridge.jobs.wire import Id, Name, RequestBody

MAX_STEPS = 1000  # of one job, with its waits
MAX_RESULT_BYTES = 2**20  # of a step's result, a child's result or a signal's data
MAX_SIGNAL_NAMES = 100  # in one wait
MOST_CHILDREN_SHOWN = 100
TOO_MANY_STEPS = f"a job may have {MAX_STEPS:,} steps and waits; let it submit another job to go on"

StepType = Literal["step", "signal", "child", "sleep"]
StepStatus = Literal["waiting", "succeeded", "failed", "timed_out"]


class StepRequest(Model):
    type: StepType = Field(description="A finished step, or what a wait is for.")
    name: Annotated[str, Field(min_length=1, max_length=26_000), WithoutNul] = Field(
        description="With `type` and `number`, it identifies the step among those of its job."
    )
    number: Count = Field(0, description="How many with this type and name the attempt met before.")
    result: Any = Field(None, description="What the step returned.")
    signals: list[Name] = Field(
        default_factory=list, max_length=MAX_SIGNAL_NAMES, description="The names of the signals to wait for."
    )
    child_id: Id | None = Field(None, description="The job to wait for.")
    seconds: Seconds | None = Field(
        None, description="A sleep's length, or a wait's timeout, from the first ask."
    )

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        needed = {"signal": "signals", "child": "child_id", "sleep": "seconds"}.get(self.type)
        allowed = {needed, *{"step": ["result"], "signal": ["seconds"]}.get(self.type, [])}
        given = [
            name
            for name in ("result", "signals", "child_id", "seconds")
            if getattr(self, name) not in (None, [])
        ]
        if needed and needed not in given:
            raise ValueError(f"the type {self.type} needs {needed}")
        if others := [name for name in given if name not in allowed]:
            raise ValueError(f"the type {self.type} takes no {others[0]}")
        return self


class Step(BaseModel):
    position: int = Field(description="Its place among the job's steps, from 1.")
    type: StepType = Field(description="A step, or what a wait is for.")
    name: str = Field(description="A step's own name, or a wait's signals, its child's receipt or `sleep`.")
    number: int = Field(description="How many with this type and name came before it.")
    status: StepStatus = Field(description="Only a wait for a child can have `failed`.")
    result: Any = Field(description="The result, the signal's `name` and `data`, or the child if it failed.")
    child_id: str | None = Field(description="The job that it waits for.")
    child_kind: str | None = Field(description="The kind of that job.")
    until: datetime | None = Field(description="When a sleep ends, or a wait times out.")
    attempt: int = Field(description="The attempt that recorded it.")
    created_at: datetime = Field(description="When the step was recorded, or the wait began.")
    ended_at: datetime | None = Field(description="When the job was given its result.")

    @property
    def title(self) -> str:
        return "sleep" if self.type == "sleep" else f"{self.type} {self.child_kind or self.name}"


class ChildJob(BaseModel):
    job_id: str | None
    kind: str
    status: Status


class StepPage(BaseModel):
    """The answer to `GET /v1/jobs/{job_id}/steps`."""

    steps: list[Step] = Field(description="In the order in which they were recorded.")
    children: list[ChildJob] = Field(description=f"The latest {MOST_CHILDREN_SHOWN} jobs that it submitted.")
    next_cursor: str | None


class Signal(BaseModel):
    """What `wait_for` returns."""

    name: str
    data: Any


class SignalRequest(RequestBody):
    """The body of `POST /v1/signals`."""

    name: Name = Field(description="It should identify one occurrence, as `paid/1234` does.")
    data: Any = Field(None, description="Any JSON, which each job that waits for the name is given.")
    idempotency_key: Id | None = None


class SignalReply(BaseModel):
    name: str = Field(description="The signal's name.")
