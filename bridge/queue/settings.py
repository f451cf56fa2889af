"""The queue service's settings."""

from typing import Self

from pydantic import Field, model_validator

from bridge.db.engine import DatabaseUrl
from bridge.queue.access_settings import QueueAccessSettings


class QueueSettings(QueueAccessSettings):
    database_entra: bool = Field(False, alias="QUEUE_DATABASE_ENTRA")
    """Signs in to PostgreSQL with an Entra token in place of a password. It needs the `entra` extra."""
    database_url: DatabaseUrl = Field("sqlite:///.sbridge/queue.db", alias="QUEUE_DATABASE_URL", repr=False)
    """The queue's database: SQLite, or PostgreSQL, which several services can share."""
    require_database_url: bool = Field(False, alias="QUEUE_REQUIRE_DATABASE_URL")
    """Refuses to start unless that URL is set. It is on in the image."""
    requests_per_window: int = Field(2000, ge=0, alias="OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW")
    """The submit calls that a caller may make to each service in one window; 0 means any number. Without
    tokens it applies only if it is set."""
    window_seconds: float = Field(60, ge=0, alias="OPENAPI_RATE_LIMIT_WINDOW_SECONDS")
    """The length of that window."""
    retention_days: float = Field(7, gt=0, alias="QUEUE_RETENTION_DAYS")
    """How long ended jobs and batches are kept. Failed jobs stay until they are retried or deleted."""

    @property
    def limits_requests(self) -> bool:
        wanted = self.has_tokens or "requests_per_window" in self.model_fields_set
        return wanted and self.requests_per_window > 0 and self.window_seconds > 0

    @model_validator(mode="after")
    def _database_is_chosen(self) -> Self:
        if self.require_database_url and "database_url" not in self.model_fields_set:
            raise ValueError(
                "set QUEUE_DATABASE_URL to PostgreSQL or to a SQLite file on a volume: jobs in the default "
                "file would vanish with the container (QUEUE_REQUIRE_DATABASE_URL is on)"
            )
        return self
