"""What travels over `/v1` about all that a job has led to."""

from datetime import datetime

from pydantic import BaseModel, Field

from bridge.audit import Action
from bridge.jobs.status import Status
from bridge.jobs.steps import Step


class Story(BaseModel):
    """A job with its steps and its children, each of which has a story too."""

    job_id: str | None
    kind: str
    status: Status
    created_at: datetime
    ended_at: datetime | None
    error: str | None
    error_type: str | None
    reason: str | None
    holdups: list[str] = Field(description="Why it waits, and what to do about that.")
    destination: str | None = Field(
        description="Where it goes, if it is a message that its parent published."
    )
    message_type: str | None = Field(description="The type of that message.")
    steps: list[Step] = Field(description="Its steps and waits, without their results.")
    actions: list[Action] = Field(description="What operators did to it, oldest first.")
    children: list["Story"] = Field(description="The jobs and the messages that it submitted, oldest first.")
    cut: bool = Field(description="Some of its steps or children are left out, since there are too many.")


class Stories(BaseModel):
    stories: list[Story] = Field(description="One for each job that no other job submitted, oldest first.")
    cut: bool = Field(description="Older jobs are left out, since there are too many.")
