"""Where requests are POSTed, and how."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from bridge.drain.settings import types
from bridge.settings import CommaSeparated, Settings


class TargetSettings(Settings):
    target_url: types.HttpUrl = Field("http://127.0.0.1:8080/v1/jobs", alias="BRIDGE_TARGET_URL", repr=False)
    bulk_url: types.HttpUrl | None = Field(None, alias="BRIDGE_TARGET_BULK_URL", repr=False)
    token: SecretStr | None = Field(None, alias="BRIDGE_TARGET_TOKEN")
    token_file: types.File | None = Field(None, alias="BRIDGE_TARGET_TOKEN_FILE")
    token_header: types.HeaderName | None = Field(None, alias="BRIDGE_TARGET_TOKEN_HEADER")
    timeout_seconds: float = Field(90, alias="BRIDGE_TARGET_TIMEOUT_SECONDS", gt=0)
    accept_html: bool = Field(False, alias="BRIDGE_TARGET_ACCEPT_HTML")
    concurrency: int = Field(16, alias="SERVICEBUS_DRAIN_CONCURRENCY", ge=1, le=1000)
    hold_statuses: CommaSeparated[Annotated[int, Field(ge=400, le=499)]] = Field(
        (401, 403, 404, 408, 429), alias="BRIDGE_HOLD_STATUSES"
    )

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        if self.token and self.token_file:
            raise ValueError("set BRIDGE_TARGET_TOKEN or BRIDGE_TARGET_TOKEN_FILE, not both")
        if self.token_header and not (self.token or self.token_file):
            raise ValueError("BRIDGE_TARGET_TOKEN_HEADER needs BRIDGE_TARGET_TOKEN or its _FILE")
        return self

    @model_validator(mode="after")
    def _bulk_has_its_own_url(self) -> Self:
        if self.bulk_url == self.target_url:
            raise ValueError("BRIDGE_TARGET_BULK_URL is the URL for single jobs: give that of the bulk call")
        return self
