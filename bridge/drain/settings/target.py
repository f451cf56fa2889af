"""Where requests are POSTed, and how."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

import httpx
from pydantic import Field, PlainValidator, SecretStr, model_validator
from pydantic_settings import NoDecode

from bridge.drain.settings import types
from bridge.drain.settings.headers import HeaderSettings, json_object
from bridge.settings import CommaSeparated


def _form_fields(value: Any) -> dict[str, list[str]]:
    """A list repeats its field, and any other value that is not text is sent as JSON."""
    given = json_object(value, "parameters", '{"audience": "https://jobs.example.com"}')
    if ours := given.keys() & {"grant_type", "client_id", "client_secret"}:
        raise ValueError(f"the bridge sends {min(ours)} itself; remove it")
    return {
        name: list(map(_text, each if isinstance(each, list) else [each])) for name, each in given.items()
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


class TargetSettings(HeaderSettings):
    # A route with its own `target_url` does not take these from the environment.
    NOT_INHERITED: ClassVar[tuple[str, ...]] = (
        "BRIDGE_TARGET_BULK_URL",
        "BRIDGE_TARGET_HEADERS",
        "BRIDGE_TARGET_TOKEN",
        "BRIDGE_TARGET_TOKEN_FILE",
        "BRIDGE_TARGET_TOKEN_HEADER",
        "BRIDGE_TARGET_OAUTH_TOKEN_URL",
        "BRIDGE_TARGET_OAUTH_CLIENT_ID",
        "BRIDGE_TARGET_OAUTH_CLIENT_SECRET",
        "BRIDGE_TARGET_OAUTH_SCOPE",
        "BRIDGE_TARGET_OAUTH_PARAMS",
        "BRIDGE_TARGET_OAUTH_AUTH_METHOD",
        "BRIDGE_TARGET_ENTRA_SCOPE",
    )

    target_url: types.HttpUrl = Field("http://127.0.0.1:8080/v1/jobs", alias="BRIDGE_TARGET_URL", repr=False)
    """Where each request is POSTed."""
    celery_app: types.AppName | None = Field(None, alias="BRIDGE_TARGET_CELERY_APP")
    """A Celery app, as in `shop.celery:app`, whose tasks are sent instead of POSTs."""
    bulk_url: types.HttpUrl | None = Field(None, alias="BRIDGE_TARGET_BULK_URL", repr=False)
    """The URL of the bulk call, which the bridge otherwise learns from our queue's answers."""
    token: SecretStr | None = Field(None, alias="BRIDGE_TARGET_TOKEN")
    """A fixed bearer token."""
    token_file: types.File | None = Field(None, alias="BRIDGE_TARGET_TOKEN_FILE")
    """A file that holds the token. It is read again whenever it changes."""
    token_header: types.HeaderName | None = Field(None, alias="BRIDGE_TARGET_TOKEN_HEADER")
    """A header that carries either of those, without `Bearer`, instead of `Authorization`."""
    oauth_token_url: types.HttpUrl | None = Field(None, alias="BRIDGE_TARGET_OAUTH_TOKEN_URL", repr=False)
    """Where to fetch a token with OAuth client credentials."""
    oauth_client_id: str | None = Field(None, alias="BRIDGE_TARGET_OAUTH_CLIENT_ID")
    """The OAuth client's id."""
    oauth_client_secret: SecretStr | None = Field(None, alias="BRIDGE_TARGET_OAUTH_CLIENT_SECRET")
    """The OAuth client's secret."""
    oauth_scope: str | None = Field(None, alias="BRIDGE_TARGET_OAUTH_SCOPE")
    """The scope to ask for, if the issuer needs one."""
    oauth_params: Annotated[dict[str, list[str]], NoDecode, PlainValidator(_form_fields)] = Field(
        default_factory=dict, alias="BRIDGE_TARGET_OAUTH_PARAMS", repr=False
    )
    """Further fields of the request for a token, as a JSON object, such as `{"audience": "jobs"}`."""
    oauth_auth_method: Literal["client_secret_basic", "client_secret_post"] = Field(
        "client_secret_basic", alias="BRIDGE_TARGET_OAUTH_AUTH_METHOD"
    )
    """`client_secret_post` sends the client's id and secret in the form, instead of as HTTP Basic."""
    entra_scope: types.EntraScope | None = Field(None, alias="BRIDGE_TARGET_ENTRA_SCOPE")
    """Sends a token of the bridge's Entra identity, for a scope such as `api://APP-ID/.default`."""
    rate_limit: int | None = Field(None, alias="BRIDGE_TARGET_RATE_LIMIT", ge=1)
    """The most POSTs in any second, for each route of each replica."""
    timeout_seconds: float = Field(90, alias="BRIDGE_TARGET_TIMEOUT_SECONDS", gt=0)
    """The time limit for a whole request."""
    accept_html: bool = Field(False, alias="BRIDGE_TARGET_ACCEPT_HTML")
    """Counts a 2xx with an HTML page as an acceptance."""
    concurrency: int = Field(16, alias="SERVICEBUS_DRAIN_CONCURRENCY", ge=1, le=1000)
    """How many POSTs may be under way at once. To a Celery app it is 32 by default."""
    hold_statuses: CommaSeparated[Annotated[int, Field(ge=400, le=499)]] = Field(
        (401, 403, 404, 408, 429), alias="BRIDGE_HOLD_STATUSES"
    )
    """The 4xx answers that are tried again instead of dead-lettered."""

    @model_validator(mode="after")
    def _oauth_is_complete(self) -> Self:
        needed = {
            "BRIDGE_TARGET_OAUTH_TOKEN_URL": self.oauth_token_url,
            "BRIDGE_TARGET_OAUTH_CLIENT_ID": self.oauth_client_id,
            "BRIDGE_TARGET_OAUTH_CLIENT_SECRET": self.oauth_client_secret,
        }
        missing = [name for name, value in needed.items() if not value]
        if missing and (self.oauth_scope or self.oauth_params or any(needed.values())):
            raise ValueError(f"OAuth also needs {' and '.join(missing)}")
        if self.oauth_scope and "scope" in self.oauth_params:
            raise ValueError("set BRIDGE_TARGET_OAUTH_SCOPE or scope in BRIDGE_TARGET_OAUTH_PARAMS, not both")
        if self.oauth_token_url and httpx.URL(self.oauth_token_url).userinfo:
            raise ValueError("BRIDGE_TARGET_OAUTH_TOKEN_URL takes no user or password: remove them")
        return self

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        sources = {
            "BRIDGE_TARGET_TOKEN": self.token,
            "BRIDGE_TARGET_TOKEN_FILE": self.token_file,
            "BRIDGE_TARGET_OAUTH_TOKEN_URL": self.oauth_token_url,
            "BRIDGE_TARGET_ENTRA_SCOPE": self.entra_scope,
        }
        given = [name for name, value in sources.items() if value]
        if len(given) > 1:
            raise ValueError(f"set {given[0]} or {given[1]}, not both")
        if self.token_header and not (self.token or self.token_file):
            raise ValueError("BRIDGE_TARGET_TOKEN_HEADER needs BRIDGE_TARGET_TOKEN or its _FILE")
        templated, header = (
            {name.lower() for name in self.header_templates},
            self.token_header or "Authorization",
        )
        if given and header.lower() in templated:
            raise ValueError(f"set {given[0]} or {header} in BRIDGE_TARGET_HEADERS, not both")
        in_url = any(httpx.URL(url).userinfo for url in (self.target_url, self.bulk_url) if url)
        if in_url and (self.oauth_token_url or self.entra_scope or "authorization" in templated):
            other = "Authorization in BRIDGE_TARGET_HEADERS" if "authorization" in templated else given[0]
            raise ValueError(f"set {other} or a user and password in the target's URL, not both")
        return self

    @model_validator(mode="after")
    def _bulk_has_its_own_url(self) -> Self:
        if self.bulk_url == self.target_url:
            raise ValueError("BRIDGE_TARGET_BULK_URL is the URL for single jobs: give that of the bulk call")
        return self
