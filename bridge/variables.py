"""The names of all settings, and the variables that look like one but that nothing reads."""

import contextlib
import difflib
import json
import re
from pathlib import Path

import structlog

from bridge.settings import read_environment

log = structlog.get_logger()

# Listed here because one environment often serves every part, and no part imports another's settings.
_NAMES = """
    BRIDGE_ADMIN_TOKENS BRIDGE_BODY_PATH BRIDGE_CORRELATION_FROM BRIDGE_DATABASE_URL BRIDGE_FINGERPRINT_IGNORE
    BRIDGE_HOLD_STATUSES BRIDGE_IDEMPOTENCY_FIELD BRIDGE_JOB_FAILURE_STATUSES BRIDGE_JOB_MAX_AGE_SECONDS
    BRIDGE_JOB_STATUS_FIELDS BRIDGE_JOB_SUCCESS_STATUSES BRIDGE_METRICS_HOST BRIDGE_METRICS_PORT
    BRIDGE_RELAY_DATABASE_URL BRIDGE_RETENTION_DAYS BRIDGE_ROUTES_FILE BRIDGE_TARGET_ACCEPT_HTML
    BRIDGE_TARGET_BULK_URL
    BRIDGE_TARGET_CELERY_APP BRIDGE_TARGET_ENTRA_SCOPE BRIDGE_TARGET_HEADERS BRIDGE_TARGET_OAUTH_CLIENT_ID
    BRIDGE_TARGET_OAUTH_CLIENT_SECRET BRIDGE_TARGET_OAUTH_SCOPE BRIDGE_TARGET_OAUTH_TOKEN_URL
    BRIDGE_TARGET_OAUTH_AUTH_METHOD BRIDGE_TARGET_OAUTH_PARAMS
    BRIDGE_TARGET_RATE_LIMIT BRIDGE_TARGET_TIMEOUT_SECONDS BRIDGE_TARGET_TOKEN BRIDGE_TARGET_TOKEN_FILE
    BRIDGE_TARGET_TOKEN_HEADER BRIDGE_TARGET_URL CELERY_BEAT_SERVICEBUS_DRAIN_SECONDS CELERY_BROKER_URL
    OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW OPENAPI_RATE_LIMIT_WINDOW_SECONDS QUEUE_ADMIN_TOKENS
    QUEUE_METRICS_TOKENS QUEUE_DATABASE_URL QUEUE_REQUIRE_DATABASE_URL QUEUE_RETENTION_DAYS
    QUEUE_SUBMIT_TOKENS QUEUE_TOKEN QUEUE_URL QUEUE_WORKER_TOKENS SBRIDGE_LOG_LEVEL
    SERVICEBUS_CONNECTION_STRING SERVICEBUS_DRAIN_CATCH_UP SERVICEBUS_DRAIN_CONCURRENCY
    SERVICEBUS_DRAIN_MAX_MESSAGES SERVICEBUS_NAMESPACE_FQDN SERVICEBUS_REQUEST_QUEUE SERVICEBUS_RESPONSE_QUEUE
    SERVICEBUS_RESPONSE_TOPIC SERVICEBUS_SESSIONS SERVICEBUS_SUBSCRIPTION SERVICEBUS_TOPIC
    SERVICEBUS_WEBSOCKETS SERVICEBUS_OPERATIONS_PER_SECOND SBRIDGE_OIDC_AUDIENCE SBRIDGE_OIDC_CLIENT_ID
    SBRIDGE_OIDC_ISSUER BRIDGE_DATABASE_ENTRA BRIDGE_VIEWER_TOKENS QUEUE_DATABASE_ENTRA QUEUE_ENTRA_SCOPE
    QUEUE_VIEWER_TOKENS
"""
SETTING_NAMES = frozenset(_NAMES.split())

_OUR_PREFIXES = (
    "BRIDGE_",
    "SBRIDGE_",
    "SERVICEBUS_",
    "QUEUE_",
    "OPENAPI_RATE_LIMIT_",
    "CELERY_BEAT_SERVICEBUS_",
)
_MISSPELT = 0.9  # how alike a name with another prefix must be, as SERVICE_BUS_TOPIC is
_FOR_A_KUBERNETES_SERVICE = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)$")


def unknown_variables(routes_file: Path | None = None) -> dict[str, str]:
    """Each such variable, with the nearest real name. `routes_file` replaces BRIDGE_ROUTES_FILE."""
    environment = read_environment()
    known = SETTING_NAMES | _read_by_routes(routes_file or environment.get("BRIDGE_ROUTES_FILE"))
    return {
        name: nearest
        for name, value in sorted(environment.items())
        if name not in known and not _from_kubernetes(name, value)
        for nearest in difflib.get_close_matches(
            name, SETTING_NAMES, n=1, cutoff=0 if name.startswith(_OUR_PREFIXES) else _MISSPELT
        )
    }


def warn_of_unknown_variables(routes_file: Path | None = None) -> None:
    for name, nearest in unknown_variables(routes_file).items():
        log.warning("unknown_variable", variable=name, nearest=nearest)


def _from_kubernetes(name: str, value: str) -> bool:
    is_its_url = name.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://"))
    return is_its_url or bool(_FOR_A_KUBERNETES_SERVICE.search(name))


def _read_by_routes(file: Path | str | None) -> set[str]:
    with contextlib.suppress(OSError, UnicodeError):  # the part that needs the file reports that
        data = Path(file).expanduser().read_bytes() if file else b""
        return {name.upper() for name in re.findall(r"\$\{(\w+)\}", data.decode(json.detect_encoding(data)))}
    return set()
