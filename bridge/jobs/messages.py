"""A message that a job publishes. The queue stores it as a job, which only a bridge claims."""

from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

from bridge.jobs.policies import Model, WithoutNul
from bridge.jobs.wire import Id, Name, TraceField

MESSAGES_QUEUE = "sbridge.messages"  # a claim gets its jobs only by naming it, and no submit may name it
_KIND_PREFIX = "publish:"

_LONGEST_SESSION_ID = 128  # these two are Service Bus's limits, in UTF-16 units
_LONGEST_PROPERTIES = 16_000  # it allows 32 KB for one, and 64 KB for all with those that it adds

DestinationName = Annotated[str, Field(min_length=1, max_length=200), WithoutNul]
_Property = StrictStr | StrictBool | Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)] | StrictFloat


def kind_for(destination: str) -> str:
    return _KIND_PREFIX + destination


def destination_of(kind: str) -> str:
    return kind.removeprefix(_KIND_PREFIX)


def fits_a_session_id(text: str) -> bool:
    return _units(text) <= _LONGEST_SESSION_ID


class PublishedMessage(Model):
    destination: DestinationName = Field(description="The name of a destination in the routes file.")
    type: Name = Field(description="The message's Subject, and its type in an envelope.")
    body: Any = Field(description="The payload, as JSON.")
    properties: dict[Name, _Property] = Field(default_factory=dict, description="Application properties.")
    session_id: Name | None = Field(None, description="For an entity with sessions.")

    @model_validator(mode="after")
    def _fits_service_bus(self) -> Self:
        if not fits_a_session_id(self.session_id or ""):
            raise ValueError(f"session_id: longer than {_LONGEST_SESSION_ID} characters")
        if sum(_units(f"{name}{value}") for name, value in self.properties.items()) > _LONGEST_PROPERTIES:
            raise ValueError(f"properties: more than {_LONGEST_PROPERTIES:,} characters together")
        return self


class PublishRequest(PublishedMessage):
    """One job's messages to one destination leave in order."""

    idempotency_key: Id = Field(
        description="A repeat gets the first answer, for as long as the job is stored."
    )
    correlation_id: str | None = None
    traceparent: TraceField = None
    tracestate: TraceField = None


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", errors="replace")) // 2
