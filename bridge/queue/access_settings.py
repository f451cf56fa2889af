"""Who may call the queue. `sbridge up` reads these too, and loads no database library for it."""

from typing import Self

from pydantic import Field, model_validator

from bridge.serving.access import Token
from bridge.serving.oidc_settings import OidcSettings
from bridge.settings import CommaSeparated


class QueueAccessSettings(OidcSettings):
    submit_tokens: CommaSeparated[Token] = Field((), alias="QUEUE_SUBMIT_TOKENS", repr=False)
    """Tokens that may submit jobs and read them by id."""
    worker_tokens: CommaSeparated[Token] = Field((), alias="QUEUE_WORKER_TOKENS", repr=False)
    """Tokens that may also claim jobs."""
    admin_tokens: CommaSeparated[Token] = Field((), alias="QUEUE_ADMIN_TOKENS", repr=False)
    """Tokens that may do everything."""
    viewer_tokens: CommaSeparated[Token] = Field((), alias="QUEUE_VIEWER_TOKENS", repr=False)
    """Tokens that may look at ids, kinds, statuses and counts, but at no job's data."""
    metrics_tokens: CommaSeparated[Token] = Field((), alias="QUEUE_METRICS_TOKENS", repr=False)
    """Tokens that may only read `/metrics`."""

    @model_validator(mode="after")
    def _metrics_tokens_have_no_other_role(self) -> Self:
        if {*self.metrics_tokens} & {
            *self.submit_tokens,
            *self.worker_tokens,
            *self.admin_tokens,
            *self.viewer_tokens,
        }:
            raise ValueError("a token in QUEUE_METRICS_TOKENS also has another role: give it a new value")
        return self
