"""Which entity to drain, and how to sign in."""

from typing import Any, Self

from azure.servicebus import parse_connection_string
from pydantic import Field, model_validator

from bridge.drain.settings import types
from bridge.extras import require_extra
from bridge.settings import Settings
from bridge.up_file import with_up_settings


class BusSettings(Settings):
    connection_string: types.ConnectionString | None = Field(None, alias="SERVICEBUS_CONNECTION_STRING")
    """A shared access connection string. Draining needs only the Listen right."""
    namespace_fqdn: types.Host | None = Field(None, alias="SERVICEBUS_NAMESPACE_FQDN")
    """The namespace's host name, to sign in with Entra instead. It needs the `entra` extra."""
    request_queue: types.EntityName | None = Field(None, alias="SERVICEBUS_REQUEST_QUEUE")
    """The queue to drain. It defaults to the string's `EntityPath`, or outside a routes file to
    `requests`."""
    topic: types.EntityName | None = Field(None, alias="SERVICEBUS_TOPIC")
    """The topic whose subscription is drained, instead of a queue."""
    subscription: types.SubscriptionName | None = Field(None, alias="SERVICEBUS_SUBSCRIPTION")
    """The subscription to drain."""
    websockets: bool = Field(False, alias="SERVICEBUS_WEBSOCKETS")
    """Connects through port 443, for networks that block 5671."""
    sessions: bool = Field(False, alias="SERVICEBUS_SESSIONS")
    """Whether the entity requires sessions."""
    operations_per_second: float | None = Field(None, alias="SERVICEBUS_OPERATIONS_PER_SECOND", ge=10)
    """The most that a replica asks of a namespace, for all its routes together. A message takes two, and
    each event one more. A Standard namespace allows 1,000 to all its users."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_local_bus(cls, values: dict[str, Any]) -> dict[str, Any]:
        return with_up_settings(values)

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

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if self.namespace_fqdn:
            require_extra("entra", "azure.identity", "SERVICEBUS_NAMESPACE_FQDN")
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
