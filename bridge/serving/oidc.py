"""Checks an issuer's tokens, and signs people in there by authorization code with PKCE.

The page's token is the person's ID token and the tab's PKCE verifier, whose challenge is that token's nonce.
So an ID token alone is no credential, and the service keeps no session.
"""

import secrets
import time
from typing import Any

import jwt
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from bridge.http_session import NoResponse
from bridge.serving.callers import Caller, Role
from bridge.serving.errors import HttpError, Unauthorized
from bridge.serving.issuer import Issuer, IssuerUnavailable, call_issuer
from bridge.serving.oidc_settings import OidcSettings

_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
}
_LEEWAY_SECONDS = 30  # for clocks that differ
_MOST_REMEMBERED = 10_000
_ROLES = {role.name.lower(): role for role in Role if role is not Role.ANYONE}
_PROBLEMS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is not for SBRIDGE_OIDC_AUDIENCE",
    jwt.InvalidIssuerError: "is not from SBRIDGE_OIDC_ISSUER",
}


class Oidc:
    def __init__(self, settings: OidcSettings) -> None:
        self.client_id = settings.client_id or ""
        self._issuers, self._audiences = settings.accepted_issuers, settings.accepted_audiences
        self.issuer = Issuer(self._issuers[0])
        self._checked: dict[str, tuple[Caller, float]] = {}  # by token, with the time at which it expires
        self._checked_with = self.issuer.keys

    async def identify(self, token: str) -> Caller:
        """A signature takes longer to check than a job takes to store, so each token is checked once."""
        self.issuer.keep_fresh()
        if self._checked_with is not self.issuer.keys or len(self._checked) >= _MOST_REMEMBERED:
            self._checked, self._checked_with = {}, self.issuer.keys
        known = self._checked.get(token)
        if not known or known[1] <= time.time():
            claims = await self._claims_of(token)
            known = self._checked[token] = _caller_of(claims), float(claims["exp"])
        return known[0]

    async def begin_sign_in(self, redirect_uri: str) -> dict[str, str]:
        """The tab keeps `state` and `verifier`, and goes to `url`."""
        state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(48)
        challenge = create_s256_code_challenge(verifier)
        url = prepare_grant_uri(
            await self.issuer.endpoint("authorization_endpoint"),
            self.client_id,
            "code",
            redirect_uri,
            "openid profile",
            state,
            code_challenge=challenge,
            code_challenge_method="S256",
            nonce=challenge,
            prompt="select_account",
        )
        return {"url": url, "state": state, "verifier": verifier}

    async def finish_sign_in(self, redirect_uri: str, code: str, verifier: str) -> str:
        """Returns the page's token."""
        form = prepare_token_request(
            "authorization_code",
            "",
            redirect_uri,
            client_id=self.client_id,
            code=code,
            code_verifier=verifier,
        )
        try:
            status, answer = await call_issuer("POST", await self.issuer.endpoint("token_endpoint"), form)
        except NoResponse as error:
            raise IssuerUnavailable(error) from None
        if "id_token" not in answer:
            cause = f"{answer.get('error', status)} {answer.get('error_codes', '')}"[:100].strip()
            advice = "SBRIDGE_OIDC_CLIENT_ID must be a public client that has this page as a redirect URI"
            raise HttpError(400, f"the issuer refused the sign-in ({cause}); {advice}")
        await self.identify(token := f"{answer['id_token']}~{verifier}")
        return token

    async def _claims_of(self, token: str) -> dict[str, Any]:
        signed, _, verifier = token.partition("~")
        try:
            if jwt.decode(signed, options={"verify_signature": False}).get("iss") not in self._issuers:
                raise jwt.InvalidIssuerError
            if not (key := await self.issuer.key(jwt.get_unverified_header(signed).get("kid"))):
                raise jwt.InvalidSignatureError
            claims = jwt.decode(
                signed,
                key.key,
                _ALGORITHMS.get(str(key.key_type), []),
                audience=[self.client_id] if verifier else self._audiences,
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except jwt.DecodeError as error:
            is_signed = isinstance(error, jwt.InvalidSignatureError)
            raise Unauthorized("the token is not signed by the issuer" if is_signed else None) from None
        except jwt.PyJWTError as error:
            raise Unauthorized(f"the token {_PROBLEMS.get(type(error), 'is not valid')}") from None
        # Entra gives an ID token the audience of an access token, but a nonce and no scope.
        if (verifier or ("nonce" in claims and "scope" not in claims)) and not (
            verifier.isascii() and claims.get("nonce") == create_s256_code_challenge(verifier)
        ):
            raise Unauthorized("the token belongs to another sign-in")
        return claims


def _caller_of(claims: dict[str, Any]) -> Caller:
    given = claims.get("roles")
    names = given if isinstance(given, list) else str(given).split()
    roles = frozenset(_ROLES[name] for name in map(str.lower, map(str, names)) if name in _ROLES)
    return Caller(f"sub {claims['sub']}", str(claims.get("preferred_username") or claims["sub"]), roles)
