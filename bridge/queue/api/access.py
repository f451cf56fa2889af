"""Who may call what: each bearer token has a role. With no tokens, only this machine may call."""

import re
from enum import IntEnum

from bridge.queue.errors import ApiError
from bridge.queue.settings import QueueSettings
from bridge.serving.access import BearerTokens, Headers, require_local


class Role(IntEnum):
    ANYONE = 0
    METRICS = 1
    SUBMIT = 2
    WORKER = 3
    ADMIN = 4

    def covers(self, needed: "Role") -> bool:
        """A role may do what the roles before it may, except that only admins share the metrics role."""
        return self in (needed, Role.ADMIN) if needed is Role.METRICS else self >= needed


# Whatever is not listed needs an admin token.
_NEEDS = (
    (re.compile(r"POST /v1/(jobs|jobs/bulk|jobs/statuses|signals|batches|batches/[^/]+/close)"), Role.SUBMIT),
    (re.compile(r"POST /v1/work"), Role.WORKER),
    (re.compile(r"GET /v1/(jobs/[^/]+/attempts|batches/[^/]+/results)"), Role.WORKER),
    (re.compile(r"GET /v1/((jobs|batches)/[^/]+|jobs/[^/]+/steps)"), Role.SUBMIT),
    (re.compile(r"GET /metrics"), Role.METRICS),
    (re.compile(r"GET /(v1/ready|docs|openapi\.json)"), Role.ANYONE),
    (re.compile(r"GET /(page/static/[^/]+)?"), Role.ANYONE),  # the page's files hold no data
)


def role_needed(call: str) -> Role:
    return next((role for pattern, role in _NEEDS if pattern.fullmatch(call)), Role.ADMIN)


class AccessRules:
    def __init__(self, settings: QueueSettings) -> None:
        tokens = {
            Role.METRICS: settings.metrics_tokens,
            Role.SUBMIT: settings.submit_tokens,
            Role.WORKER: settings.worker_tokens,
            Role.ADMIN: settings.admin_tokens,
        }
        self._tokens = BearerTokens({token: role for role in tokens for token in tokens[role]})

    def admit(self, call: str, headers: Headers) -> tuple[bytes, Role]:
        """`call` is a method and a path. Returns a hash that identifies the caller, and its role."""
        if not self._tokens:
            require_local(headers)
            return b"", Role.ADMIN
        needed = role_needed(call)
        if needed is Role.ANYONE:
            return b"", Role.ANYONE
        caller, role = self._tokens.identify(headers)
        if not role.covers(needed):
            raise ApiError(403, f"this call needs a token from QUEUE_{needed.name}_TOKENS")
        return caller, role
