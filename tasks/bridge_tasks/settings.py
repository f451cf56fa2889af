"""Celery's settings."""

from kombu.transport import TRANSPORT_ALIASES
from kombu.utils.url import url_to_parts
from pydantic import Field, field_validator

from bridge.drain.settings import TickSettings
from bridge.extras import require_extra


def _is_broker(url: str) -> bool:
    try:
        url_to_parts(url)
    except ValueError:
        return False
    return url.partition("://")[0].partition("+")[0] in TRANSPORT_ALIASES


class CelerySettings(TickSettings):
    broker_url: str | None = Field(None, alias="CELERY_BROKER_URL", repr=False)
    """Needed only if Celery's beat and worker run as separate processes."""

    @field_validator("broker_url")
    @classmethod
    def _names_a_transport(cls, url: str | None) -> str | None:
        if url and not _is_broker(url.partition(";")[0]):  # Celery fails over to those after a semicolon
            raise ValueError("give the URL of a Celery broker, as in redis://host:6379/0")
        if url and url.startswith(("redis", "sentinel")):
            require_extra("redis", "redis", "a Redis CELERY_BROKER_URL")
        return url
