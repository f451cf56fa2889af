"""The settings of `sbridge web`, beside those of the routes."""

from pydantic import Field

from bridge.jobs.client.connection import QueueConnection
from bridge.serving.access import Token
from bridge.serving.oidc_settings import OidcSettings
from bridge.settings import CommaSeparated


class WebSettings(OidcSettings):
    admin_tokens: CommaSeparated[Token] = Field((), alias="BRIDGE_ADMIN_TOKENS", repr=False)
    """The tokens with which operators sign in to the page. With none, it serves only this machine."""
    viewer_tokens: CommaSeparated[Token] = Field((), alias="BRIDGE_VIEWER_TOKENS", repr=False)
    """The tokens with which they may only look, and at no message's or job's data."""


def queue_connection() -> QueueConnection | None:
    """None unless QUEUE_URL is set, since the bridge can be used with no queue."""
    connection = QueueConnection.load()
    return connection if "url" in connection.model_fields_set else None
