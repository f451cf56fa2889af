"""The settings of events."""

from typing import Annotated

from pydantic import AfterValidator, Field

from bridge.drain.setting_types import EntityName, ListItem
from bridge.settings import CommaSeparated, Settings

Word = Annotated[ListItem, AfterValidator(str.lower)]

_SUCCESS = "succeeded success successful completed complete done finished"
_FAILURE = (
    "failed failure error errored faulted cancelled canceled discarded dropped rejected "
    "aborted terminated revoked expired timeout timedout timed_out"
)


class EventSettings(Settings):
    response_topic: EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_TOPIC")
    response_queue: EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_QUEUE")
    job_status_fields: CommaSeparated[ListItem] = Field(
        ("status", "state", "runtimeStatus"), alias="BRIDGE_JOB_STATUS_FIELDS", min_length=1
    )
    job_success_statuses: CommaSeparated[Word] = Field(
        tuple(_SUCCESS.split()), alias="BRIDGE_JOB_SUCCESS_STATUSES", min_length=1
    )
    job_failure_statuses: CommaSeparated[Word] = Field(
        tuple(_FAILURE.split()), alias="BRIDGE_JOB_FAILURE_STATUSES"
    )
    job_max_age_seconds: float = Field(7 * 86400, alias="BRIDGE_JOB_MAX_AGE_SECONDS", ge=0)

    @property
    def response_entity(self) -> str | None:
        """Where events go. Without one they are off."""
        return self.response_topic or self.response_queue

    def check_events(self, requests: str, entity_path: str | None) -> None:
        """`requests` is where producers send, and `entity_path` what the connection string is tied to."""
        if not (entity := self.response_entity):
            return
        name = "SERVICEBUS_RESPONSE_TOPIC" if self.response_topic else "SERVICEBUS_RESPONSE_QUEUE"
        if self.response_topic and self.response_queue:
            raise ValueError("set SERVICEBUS_RESPONSE_TOPIC or SERVICEBUS_RESPONSE_QUEUE, not both")
        if entity.lower() == requests.lower():
            raise ValueError(f"{name} is where requests are sent, so events would become jobs: name another")
        if "/subscriptions/" in entity.lower():
            raise ValueError(f"{name} names a subscription, which cannot be sent to: name its topic")
        if "/$" in entity:
            raise ValueError(f"{name} names a dead-letter queue, which cannot be sent to: name another")
        if entity_path:
            raise ValueError(
                f"{name} is out of reach of a SERVICEBUS_CONNECTION_STRING with EntityPath: "
                "use one from the namespace, with Listen and Send"
            )
