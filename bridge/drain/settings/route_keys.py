"""The keys that a route takes, and which of the environment's defaults it inherits."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from bridge.drain.settings.route import BridgeSettings

VARIABLES = [
    alias for field in BridgeSettings.model_fields.values() if (alias := field.alias) and alias.isupper()
]
_FOR_THE_WHOLE_PROCESS = (
    "CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS",
    "BRIDGE_DATABASE_URL",
    "BRIDGE_DATABASE_ENTRA",
    "SERVICEBUS_OPERATIONS_PER_SECOND",
    "BRIDGE_METRICS_PORT",
    "BRIDGE_METRICS_HOST",
)
_PREFIX = re.compile("^(SERVICEBUS_DRAIN|SERVICEBUS_REQUEST|SERVICEBUS|BRIDGE)_")

_ENTITY = (["SERVICEBUS_REQUEST_QUEUE"], ["SERVICEBUS_TOPIC", "SERVICEBUS_SUBSCRIPTION"])
_OAUTH = [name for name in VARIABLES if name.startswith("BRIDGE_TARGET_OAUTH_")]
# Each line lists ways to say one thing. A route that uses one way inherits none of the others.
_ALTERNATIVES = (
    _ENTITY,
    (["BRIDGE_TARGET_URL"], ["BRIDGE_TARGET_CELERY_APP"]),
    (["SERVICEBUS_CONNECTION_STRING"], ["SERVICEBUS_NAMESPACE_FQDN"]),
    (["SERVICEBUS_RESPONSE_TOPIC"], ["SERVICEBUS_RESPONSE_QUEUE"]),
    (["BRIDGE_TARGET_TOKEN"], ["BRIDGE_TARGET_TOKEN_FILE"], _OAUTH, ["BRIDGE_TARGET_ENTRA_SCOPE"]),
)


def key_of(variable: str) -> str:
    return _PREFIX.sub("", variable).lower()


_SETTING_OF_KEY = {key_of(name): name for name in (*VARIABLES, "envelope", "rules")}
_SETTING_OF_KEY["request_queue"] = _SETTING_OF_KEY["queue"]


def is_route_key(key: str) -> bool:
    return key in _SETTING_OF_KEY


def setting_of(key: str) -> str:
    """The name under which `BridgeSettings` takes a route's key. Raises ValueError."""
    name = _SETTING_OF_KEY.get(key)
    if name in _FOR_THE_WHOLE_PROCESS:
        raise ValueError(f"{key} is the same for all routes: set {name} in the environment")
    if name is None:
        similar = difflib.get_close_matches(key_of(key.upper()), _SETTING_OF_KEY, n=1)
        raise ValueError(f"unknown key {key!r}" + "".join(f"; did you mean {each}?" for each in similar))
    return name


def file_keys(defaults: Mapping[str, Any]) -> dict[str, str]:
    """The key for each variable that a route can set, and that is not among the `defaults` it inherits."""
    return {name: key_of(name) for name in VARIABLES if name not in (*defaults, *_FOR_THE_WHOLE_PROCESS)}


def inherited(own: Mapping[str, Any], environment: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that apply to a route that has the settings `own`."""
    left_out = {*own, *_not_inherited(own)}
    return {name: environment[name] for name in VARIABLES if name in environment and name not in left_out}


def _not_inherited(own: Mapping[str, Any]) -> Iterator[str]:
    for ways in _ALTERNATIVES:
        unused = [way for way in ways if not any(own.get(name) for name in way)]
        if len(unused) < len(ways):
            yield from (name for way in unused for name in way)
    if "entitypath=" in str(own.get("SERVICEBUS_CONNECTION_STRING")).lower():
        yield from (name for way in _ENTITY for name in way)
    if own.get("envelope", "none") != "none":
        yield from ("BRIDGE_BODY_PATH", "BRIDGE_CORRELATION_FROM")
    if any(own.get(name) for name in (*_OAUTH, "BRIDGE_TARGET_ENTRA_SCOPE")):
        yield "BRIDGE_TARGET_TOKEN_HEADER"
    # A secret goes only to the address that it was set beside.
    if "BRIDGE_TARGET_URL" in own:
        yield from BridgeSettings.NOT_INHERITED
    if "BRIDGE_TARGET_OAUTH_TOKEN_URL" in own:
        yield "BRIDGE_TARGET_OAUTH_CLIENT_SECRET"
