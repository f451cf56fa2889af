"""Where status events go, and how a job's ending is recognised."""

from pydantic import Field

from bridge.drain.settings import types
from bridge.settings import CommaSeparated, Settings

_SUCCESS = "succeeded success successful completed complete done finished"
_FAILURE = (
    "failed failure error errored faulted cancelled canceled discarded dropped rejected "
    "aborted terminated revoked expired timeout timedout timed_out"
)


class EventSettings(Settings):
    response_topic: types.EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_TOPIC")
    """The topic to which status events go, in the namespace of the requests."""
    response_queue: types.EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_QUEUE")
    """A queue for those events, instead of a topic."""
    job_status_fields: CommaSeparated[types.ListItem] = Field(
        ("status", "state", "runtimeStatus"), alias="BRIDGE_JOB_STATUS_FIELDS", min_length=1
    )
    """The fields of a job's JSON that may hold its status. The first that holds text is used."""
    job_success_statuses: CommaSeparated[types.StatusWord] = Field(
        tuple(_SUCCESS.split()), alias="BRIDGE_JOB_SUCCESS_STATUSES", min_length=1
    )
    """The statuses that mean success, in any case."""
    job_failure_statuses: CommaSeparated[types.StatusWord] = Field(
        tuple(_FAILURE.split()), alias="BRIDGE_JOB_FAILURE_STATUSES"
    )
    """The statuses that mean failure. A status in neither list means that the job has not ended."""
    job_max_age_seconds: float | None = Field(None, alias="BRIDGE_JOB_MAX_AGE_SECONDS", ge=0)
    """How long to wait for a job to end; by default, until it has given no status for a week. With 0,
    `accepted` is the last event."""

    @property
    def response_entity(self) -> str | None:
        """Where events go. Without one they are off."""
        return self.response_topic or self.response_queue
