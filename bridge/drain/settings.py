"""The bridge's settings."""

import json
import ssl
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import httpx
from azure.servicebus import parse_connection_string
from pydantic import Field, SecretStr, model_validator

from bridge.db.engine import DatabaseUrl
from bridge.drain import setting_types as types
from bridge.settings import CommaSeparated, Settings, SettingsError

# While `sbridge up` runs a local bus, other commands in its folder find its settings here.
UP_FILE = Path(".sbridge/up.json")

_SUCCESS = "succeeded success successful completed complete done finished"
_FAILURE = (
    "failed failure error errored faulted cancelled canceled discarded dropped rejected "
    "aborted terminated revoked expired timeout timedout timed_out"
)


class BusSettings(Settings):
    """Which entity to drain, and how to sign in."""

    connection_string: types.ConnectionString | None = Field(None, alias="SERVICEBUS_CONNECTION_STRING")
    namespace_fqdn: types.Host | None = Field(None, alias="SERVICEBUS_NAMESPACE_FQDN")
    request_queue: types.EntityName | None = Field(None, alias="SERVICEBUS_REQUEST_QUEUE")
    topic: types.EntityName | None = Field(None, alias="SERVICEBUS_TOPIC")
    subscription: types.SubscriptionName | None = Field(None, alias="SERVICEBUS_SUBSCRIPTION")
    websockets: bool = Field(False, alias="SERVICEBUS_WEBSOCKETS")
    sessions: bool = Field(False, alias="SERVICEBUS_SESSIONS")

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_local_bus(cls, values: dict[str, Any]) -> dict[str, Any]:
        names = ("SERVICEBUS_CONNECTION_STRING", "SERVICEBUS_NAMESPACE_FQDN")
        if not any(values.get(name) for name in names) and UP_FILE.is_file():
            return dict(json.loads(UP_FILE.read_text())) | {k: v for k, v in values.items() if v}
        return values

    @model_validator(mode="after")
    def _one_entity(self) -> Self:
        either = "set SERVICEBUS_CONNECTION_STRING or SERVICEBUS_NAMESPACE_FQDN"
        if self.connection_string and self.namespace_fqdn:
            raise ValueError(f"{either}, not both")
        if not (self.connection_string or self.namespace_fqdn):
            raise ValueError(f"{either}, or run this in the folder of a running `sbridge up`")
        if self.request_queue and (self.topic or self.subscription):
            raise ValueError("set SERVICEBUS_REQUEST_QUEUE or SERVICEBUS_TOPIC, not both")
        if self.topic and not self.subscription:
            raise ValueError("SERVICEBUS_TOPIC needs SERVICEBUS_SUBSCRIPTION")
        if "/subscriptions/" in (self.topic or "").lower():
            raise ValueError("SERVICEBUS_TOPIC takes only the topic; put the rest in SERVICEBUS_SUBSCRIPTION")
        if self.subscription and not (self.topic or self.entity_path):
            raise ValueError("SERVICEBUS_SUBSCRIPTION needs SERVICEBUS_TOPIC")
        if self.entity_path and self.entity_path.lower() != self.queue_or_topic.lower():
            name = "SERVICEBUS_TOPIC" if self.topic else "SERVICEBUS_REQUEST_QUEUE"
            raise ValueError(f"{name} differs from the EntityPath in SERVICEBUS_CONNECTION_STRING")
        return self

    @property
    def entity_path(self) -> str | None:
        return self._connection_part("entity_path")

    @property
    def namespace(self) -> str:
        return self.namespace_fqdn or self._connection_part("fully_qualified_namespace") or ""

    @property
    def queue_or_topic(self) -> str:
        """Where producers send."""
        return self.request_queue or self.topic or self.entity_path or "requests"

    @property
    def entity(self) -> str:
        """What the bridge drains."""
        below = f"/subscriptions/{self.subscription}" if self.subscription else ""
        return self.queue_or_topic + below

    @property
    def scope(self) -> str:
        """What ledger rows, the gate and a pause belong to. Service Bus ignores case in names."""
        return f"{self.namespace}/{self.entity}".lower()

    def _connection_part(self, name: str) -> str | None:
        if not self.connection_string:
            return None
        part: Any = getattr(parse_connection_string(self.connection_string.get_secret_value()), name)
        return str(part) if part else None


class TickSettings(Settings):
    """How many messages a tick may receive, and how often one comes. Celery's beat needs only these."""

    tick_seconds: float = Field(30, alias="CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS", ge=0.1, le=86400)
    max_messages: int = Field(50, alias="SERVICEBUS_DRAIN_MAX_MESSAGES", ge=1, le=10**12)
    catch_up: bool = Field(False, alias="SERVICEBUS_DRAIN_CATCH_UP")


class RequestSettings(Settings):
    """How a message is read."""

    correlation_from: CommaSeparated[types.CorrelationSource] = Field(
        ("correlation_id", "message_id"), alias="BRIDGE_CORRELATION_FROM", min_length=1
    )
    fingerprint_ignore: CommaSeparated[types.ListItem] = Field((), alias="BRIDGE_FINGERPRINT_IGNORE")
    idempotency_field: str | None = Field(None, alias="BRIDGE_IDEMPOTENCY_FIELD")
    body_path: str | None = Field(None, alias="BRIDGE_BODY_PATH")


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


class LedgerSettings(Settings):
    database_url: DatabaseUrl = Field("sqlite:///.sbridge/ledger.db", alias="BRIDGE_DATABASE_URL", repr=False)
    retention_days: float = Field(30, alias="BRIDGE_RETENTION_DAYS", gt=0)


class EventSettings(Settings):
    response_topic: types.EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_TOPIC")
    response_queue: types.EntityName | None = Field(None, alias="SERVICEBUS_RESPONSE_QUEUE")
    job_status_fields: CommaSeparated[types.ListItem] = Field(
        ("status", "state", "runtimeStatus"), alias="BRIDGE_JOB_STATUS_FIELDS", min_length=1
    )
    job_success_statuses: CommaSeparated[types.StatusWord] = Field(
        tuple(_SUCCESS.split()), alias="BRIDGE_JOB_SUCCESS_STATUSES", min_length=1
    )
    job_failure_statuses: CommaSeparated[types.StatusWord] = Field(
        tuple(_FAILURE.split()), alias="BRIDGE_JOB_FAILURE_STATUSES"
    )
    job_max_age_seconds: float = Field(7 * 86400, alias="BRIDGE_JOB_MAX_AGE_SECONDS", ge=0)

    @property
    def response_entity(self) -> str | None:
        """Where events go. Without one they are off."""
        return self.response_topic or self.response_queue


class BridgeSettings(
    BusSettings, TickSettings, RequestSettings, TargetSettings, LedgerSettings, EventSettings
):
    metrics_port: int | None = Field(None, alias="BRIDGE_METRICS_PORT", ge=0, le=65535)

    @model_validator(mode="after")
    def _events_can_be_sent(self) -> Self:
        if not (entity := self.response_entity):
            return self
        name = "SERVICEBUS_RESPONSE_TOPIC" if self.response_topic else "SERVICEBUS_RESPONSE_QUEUE"
        if self.response_topic and self.response_queue:
            raise ValueError("set SERVICEBUS_RESPONSE_TOPIC or SERVICEBUS_RESPONSE_QUEUE, not both")
        if entity.lower() == self.queue_or_topic.lower():
            raise ValueError(f"{name} is where requests are sent, so events would become jobs: name another")
        if "/subscriptions/" in entity.lower():
            raise ValueError(f"{name} names a subscription, which cannot be sent to: name its topic")
        if "/$" in entity:
            raise ValueError(f"{name} names a dead-letter queue, which cannot be sent to: name another")
        if self.entity_path:
            raise ValueError(
                f"{name} cannot be reached by a SERVICEBUS_CONNECTION_STRING with EntityPath: "
                "use one from the namespace, with Listen and Send"
            )
        return self


@cache
def tls_context() -> ssl.SSLContext:
    """The one TLS context of the process, because loading the certificates blocks for a long time."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SettingsError(f"SSL_CERT_FILE: cannot load its certificates: {error.strerror}") from None
