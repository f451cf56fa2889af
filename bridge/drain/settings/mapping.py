"""How a message is read."""

from functools import cached_property
from typing import Annotated

from pydantic import Field, field_validator
from pydantic_settings import NoDecode

from bridge.drain.domain.envelopes import EnvelopeName
from bridge.drain.domain.mapping import ENVELOPE_ID, Mapper
from bridge.drain.settings import types
from bridge.drain.settings.headers import HeaderSettings
from bridge.drain.settings.rules import CheckedRules
from bridge.settings import CommaSeparated


class RequestSettings(HeaderSettings):
    correlation_from: CommaSeparated[types.CorrelationSource] = Field(
        ("correlation_id", "message_id"), alias="BRIDGE_CORRELATION_FROM"
    )
    """Where the dedupe id is; the first that is present counts. `body.NAME`, `payload.NAME` and
    `property.NAME` work too. Rules or an envelope change the default."""
    fingerprint_ignore: CommaSeparated[types.ListItem] = Field((), alias="BRIDGE_FINGERPRINT_IGNORE")
    """Fields that may differ between copies of a request, such as `payload.sentAt`."""
    idempotency_field: str | None = Field(None, alias="BRIDGE_IDEMPOTENCY_FIELD")
    """A top-level field that also gets the `Idempotency-Key`, unless the producer set it."""
    body_path: str | None = Field(None, alias="BRIDGE_BODY_PATH")
    """The dotted path to the payload inside a wrapper, such as `data`."""
    envelope: EnvelopeName = EnvelopeName.NONE
    """Where producers put a message's type, payload and id."""
    rules: Annotated[CheckedRules, NoDecode] = ()
    """The rules that turn messages into job requests. Without any, the payload is POSTed as it is."""

    @field_validator("correlation_from")
    @classmethod
    def _has_a_source(cls, sources: tuple[str, ...]) -> tuple[str, ...]:
        """`min_length` would add a second error to that of a wrong source."""
        if not sources:
            raise ValueError("give at least 1 source, as in message_id")
        return sources

    @cached_property
    def mapper(self) -> Mapper:
        return Mapper(
            self.envelope,
            self.rules,
            tuple(each for template in self.header_templates.values() for each in template.placeholders),
            self._correlation_sources(),
            self.fingerprint_ignore,
            self.idempotency_field,
            self.body_path,
        )

    def _correlation_sources(self) -> tuple[str, ...]:
        if "correlation_from" in self.model_fields_set:
            return self.correlation_from
        if self.envelope is not EnvelopeName.NONE:
            return (ENVELOPE_ID, "message_id")
        return ("message_id",) if self.rules else self.correlation_from  # events often share a correlation id
