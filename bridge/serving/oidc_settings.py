"""The OpenID Connect issuer whose tokens the queue and the page accept."""

import re
from typing import Self

import httpx
from pydantic import Field, model_validator

from bridge.outbound import is_http_url, is_local
from bridge.serving.callers import Role
from bridge.settings import CommaSeparated, Settings

_GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ENTRA = re.compile(rf"https://(?:login\.microsoftonline\.com/({_GUID})/v2\.0|sts\.windows\.net/({_GUID}))/?")


def is_safe_to_trust(url: str) -> bool:
    return is_http_url(url) and (httpx.URL(url).scheme == "https" or is_local(httpx.URL(url)))


class OidcSettings(Settings):
    issuer: str | None = Field(None, alias="SBRIDGE_OIDC_ISSUER")
    """The issuer whose access tokens the queue and the page accept, beside any fixed ones."""
    audiences: CommaSeparated[str] = Field((), alias="SBRIDGE_OIDC_AUDIENCE")
    """The `aud` of those tokens. Their `roles` claim holds `submit`, `worker`, `viewer`, `admin` or
    `metrics`."""
    client_id: str | None = Field(None, alias="SBRIDGE_OIDC_CLIENT_ID")
    """The public client with which the page signs people in at that issuer."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.issuer or self.audiences or self.client_id) and not (self.issuer and self.audiences):
            raise ValueError("set both SBRIDGE_OIDC_ISSUER and SBRIDGE_OIDC_AUDIENCE")
        if self.issuer and not is_safe_to_trust(self.issuer):
            raise ValueError("SBRIDGE_OIDC_ISSUER must be an https URL; only one on loopback may be http")
        if self.issuer and "login.microsoftonline.com" in self.issuer and not self._entra_tenant:
            example = "https://login.microsoftonline.com/TENANT_ID/v2.0"
            raise ValueError(f"SBRIDGE_OIDC_ISSUER must name one tenant by its id, as in {example}")
        return self

    @property
    def tokens(self) -> dict[Role, tuple[str, ...]]:
        """The fixed tokens, which each service's settings add in fields such as `admin_tokens`."""
        return {role: getattr(self, f"{role.name.lower()}_tokens", ()) for role in Role}

    @property
    def has_tokens(self) -> bool:
        return bool(self.issuer) or any(self.tokens.values())

    @property
    def accepted_issuers(self) -> list[str]:
        """The first has the discovery document. An app's manifest decides which one its tokens name."""
        if tenant := self._entra_tenant:
            return [f"https://login.microsoftonline.com/{tenant}/v2.0", f"https://sts.windows.net/{tenant}/"]
        bare = str(self.issuer).rstrip("/")
        return [bare, f"{bare}/"]

    @property
    def accepted_audiences(self) -> list[str]:
        """Entra's version 2 names an app by its id, and version 1 as the caller did."""
        ids = (re.fullmatch(rf"(?:api://)?({_GUID})", each.lower()) for each in self.audiences)
        spellings = [prefix + each[1] for each in ids if each for prefix in ("", "api://")]
        return [*self.audiences, *(spellings if self._entra_tenant else ())]

    @property
    def _entra_tenant(self) -> str | None:
        found = _ENTRA.fullmatch((self.issuer or "").lower())
        return found and (found[1] or found[2])
