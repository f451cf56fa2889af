"""How a message is read."""

from pydantic import Field

from bridge.drain.settings import types
from bridge.settings import CommaSeparated, Settings


class RequestSettings(Settings):
    correlation_from: CommaSeparated[types.CorrelationSource] = Field(
        ("correlation_id", "message_id"), alias="BRIDGE_CORRELATION_FROM", min_length=1
    )
    fingerprint_ignore: CommaSeparated[types.ListItem] = Field((), alias="BRIDGE_FINGERPRINT_IGNORE")
    idempotency_field: str | None = Field(None, alias="BRIDGE_IDEMPOTENCY_FIELD")
    body_path: str | None = Field(None, alias="BRIDGE_BODY_PATH")
