"""The queue service's settings."""

from typing import Self

from pydantic import Field, model_validator

from bridge.db.engine import DatabaseUrl
from bridge.serving.access import Token
from bridge.serving.callers import Role
from bridge.serving.oidc_settings import OidcSettings
from bridge.settings import CommaSeparated


class QueueSettings(OidcSettings):
    database_entra: bool = Field(False, alias="QUEUE_DATABASE_ENTRA")
    """Signs in to PostgreSQL with an Entra token in place of a password. It needs the `entra` extra."""
    database_url: DatabaseUrl = Field("sqlite:///.sbridge/queue.db", alias="QUEUE_DATABASE_URL", repr=False)
    """The queue's database: SQLite, or PostgreSQL, which several services can share."""
    require_database_url: bool = Field(False, alias="QUEUE_REQUIRE_DATABASE_URL")
    """Refuses to start unless that URL is set. It is on in the image."""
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
    requests_per_window: int = Field(2000, ge=0, alias="OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW")
    """The submit calls that a caller may make to each service in one window; 0 means any number. Without
    tokens it applies only if it is set."""
    window_seconds: float = Field(60, ge=0, alias="OPENAPI_RATE_LIMIT_WINDOW_SECONDS")
    """The length of that window."""
    retention_days: float = Field(7, gt=0, alias="QUEUE_RETENTION_DAYS")
    """How long ended jobs and batches are kept. Failed jobs stay until they are retried or deleted."""

    @property
    def tokens(self) -> dict[Role, tuple[str, ...]]:
        return {
            role: getattr(self, f"{role.name.lower()}_tokens") for role in Role if role is not Role.ANYONE
        }

    @property
    def has_tokens(self) -> bool:
        return bool(self.issuer) or any(self.tokens.values())

    @property
    def limits_requests(self) -> bool:
        wanted = self.has_tokens or "requests_per_window" in self.model_fields_set
        return wanted and self.requests_per_window > 0 and self.window_seconds > 0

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

    @model_validator(mode="after")
    def _database_is_chosen(self) -> Self:
        if self.require_database_url and "database_url" not in self.model_fields_set:
            raise ValueError(
                "set QUEUE_DATABASE_URL to PostgreSQL or to a SQLite file on a volume: jobs in the default "
                "file would vanish with the container (QUEUE_REQUIRE_DATABASE_URL is on)"
            )
        return self
