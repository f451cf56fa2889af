"""A service knows its callers by their bearer tokens. With no tokens, only this machine may call."""

import hashlib
import ipaddress
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from bridge.serving import viewer
from bridge.serving.callers import Caller, Role
from bridge.serving.errors import HttpError, Unauthorized
from bridge.serving.oidc_settings import OidcSettings
from bridge.system_user import system_user

if TYPE_CHECKING:
    from bridge.serving.oidc import Oidc

Headers = dict[bytes, bytes]

_OPEN_CALLS = re.compile(
    r"GET /(page/static/[^/]+|page/sign-in|docs|openapi\.json)?|POST /page/sign-in/(begin|finish)"
)  # no data
_UNKNOWN = Caller("", "", frozenset())
_HOST = re.compile(r"(?:\[(?P<address>[^]]+)]|(?P<name>[^:]+))(?::[0-9]+)?")


def _fits_a_header(token: str) -> str:
    if not token.isprintable():
        raise ValueError("a token must be printable text; separate tokens with commas")
    return token


Token = Annotated[str, AfterValidator(_fits_a_header)]


class Access:
    """`needs` gives the role for each call that matches a pattern, and any other call is for admins.

    `prefix` begins the names of the settings that gave the `tokens`.
    """

    def __init__(
        self,
        tokens: Mapping[Role, Sequence[str]],
        oidc: OidcSettings,
        needs: Sequence[tuple[re.Pattern[str], Role]],
        prefix: str,
    ) -> None:
        roles: dict[str, set[Role]] = defaultdict(set)
        for role, its_tokens in tokens.items():
            for token in its_tokens:
                roles[_hashed(token.encode())].add(role)
        self._fixed = {key: Caller(key, f"token {key[:8]}", frozenset(roles[key])) for key in roles}
        self._local = Caller("", system_user(), frozenset({Role.ADMIN}))
        self._needs, self._prefix = needs, prefix
        self.oidc: Oidc | None = None
        if oidc.issuer:
            from bridge.serving import oidc as checking  # slow to import

            self.oidc = checking.Oidc(oidc)

    @property
    def has_fixed_tokens(self) -> bool:
        return bool(self._fixed)

    async def admit(self, call: str, headers: Headers) -> tuple[Caller, Role]:
        """`call` is a method and a path. Returns the caller, and the role in which it makes this call."""
        if not (self._fixed or self.oidc):
            require_local(headers)
            return self._local, Role.ADMIN
        needed = role_needed(call, self._needs)
        if needed is Role.ANYONE:
            return _UNKNOWN, Role.ANYONE
        caller = await self._identify(headers)
        role = caller.role_for(needed) or (viewer.may_call(call) and caller.role_for(Role.VIEWER))
        if not role:
            fixed = f"a token from {self._prefix}_{needed.name}_TOKENS"
            lacking = fixed if caller.identity in self._fixed else f"the role {needed.name.lower()}"
            challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
            raise HttpError(403, f"this call needs {lacking}", challenge)
        return caller, role

    async def _identify(self, headers: Headers) -> Caller:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            if caller := self._fixed.get(_hashed(token := token.strip())):
                return caller
            if self.oidc:
                return await self.oidc.identify(token.decode("latin-1"))
        raise Unauthorized


def role_needed(call: str, needs: Sequence[tuple[re.Pattern[str], Role]]) -> Role:
    for pattern, role in needs:
        if pattern.fullmatch(call):
            return role
    return Role.ANYONE if _OPEN_CALLS.fullmatch(call) else Role.ADMIN


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _hashed(token: bytes) -> str:
    """The time taken to look up a hash reveals nothing about a token."""
    return hashlib.sha256(token).hexdigest()


def require_local(headers: Headers) -> None:
    """A web page elsewhere can make a browser call this machine, but cannot forge these two headers."""
    host = headers.get(b"host", b"")
    found = _HOST.fullmatch(host.decode("latin-1"))
    if not found or not is_loopback(found["address"] or found["name"]):
        raise HttpError(403, "Host: with no tokens set, the service answers only to a loopback name")
    if headers.get(b"origin") not in (None, b"http://" + host):
        raise HttpError(403, "Origin: with no tokens set, the service takes no call from another site")
