"""The file in which a running `sbridge up` leaves its settings for other commands in its folder."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

UP_FILE = Path(".sbridge/up.json")


def names_a_namespace(values: Mapping[str, Any]) -> bool:
    return bool(values.get("SERVICEBUS_CONNECTION_STRING") or values.get("SERVICEBUS_NAMESPACE_FQDN"))


def bus_digest(connection_string: str | None, namespace: str | None) -> str:
    """Tells buses apart, so that the key of a real one need not be written to `UP_FILE`."""
    return hashlib.sha256((connection_string or namespace or "").encode()).hexdigest()


def with_up_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Adds the settings of a running `sbridge up` as defaults, unless it is on another bus than `values`."""
    saved: dict[str, Any] = json.loads(UP_FILE.read_text()) if UP_FILE.is_file() else {}
    ours = bus_digest(values.get("SERVICEBUS_CONNECTION_STRING"), values.get("SERVICEBUS_NAMESPACE_FQDN"))
    if saved.pop("bus", None) != ours and names_a_namespace(values):
        return values
    return values | {name: value for name, value in saved.items() if not values.get(name)}
