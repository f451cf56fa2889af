"""Fetches access tokens. An error quotes only an issuer's codes, because its words may repeat a secret."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx

from bridge.drain.domain.verdict import json_object
from bridge.drain.settings import TargetSettings
from bridge.entra import async_credential
from bridge.errors import BridgeError
from bridge.http_session import HttpSession, NoResponse, Response

_FETCH_SECONDS = 30
_LONGEST_ANSWER = 1024 * 1024
_USUAL_LIFETIME = 3600  # for an issuer that does not say
_URL = "BRIDGE_TARGET_OAUTH_TOKEN_URL"
_CLIENT = "the client's id, secret and scope, BRIDGE_TARGET_OAUTH_PARAMS and BRIDGE_TARGET_OAUTH_AUTH_METHOD"
_ERROR_CODE = re.compile(
    r"\b(?:invalid_(?:request|client|grant|scope|resource|target)|unauthorized_client|unsupported_grant_type"
    r"|access_denied|AADSTS\d{5,7})\b"
)


class TokenUnavailable(BridgeError):
    """The issuer gave no token, so nothing can be sent to the target."""


@dataclass(frozen=True, slots=True)
class AccessToken:
    text: str = field(repr=False)
    lifetime: float  # in seconds


Fetch = Callable[[], Awaitable[AccessToken]]


async def fetch_oauth_token(settings: TargetSettings) -> AccessToken:
    """The client credentials grant. Authlib makes the request, and it goes the way of the target's."""
    from authlib.oauth2 import ClientAuth  # slow to import, and seldom needed
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    assert settings.oauth_token_url and settings.oauth_client_secret
    secret = settings.oauth_client_secret.get_secret_value()
    extra = urlencode(settings.oauth_params, doseq=True)
    form = prepare_token_request("client_credentials", extra, scope=settings.oauth_scope)
    _, headers, form = ClientAuth(settings.oauth_client_id, secret, settings.oauth_auth_method).prepare(
        "POST", settings.oauth_token_url, {"Content-Type": "application/x-www-form-urlencoded"}, form
    )
    url = httpx.URL(settings.oauth_token_url)
    issuer = HttpSession(url, min(settings.timeout_seconds, _FETCH_SECONDS))
    try:
        response = await issuer.send("POST", url, headers, form.encode(), longest=_LONGEST_ANSWER)
    except NoResponse as error:
        raise TokenUnavailable(f"no OAuth token from {url.host} ({error}; check {_URL})") from None
    finally:
        await issuer.close()
    return _token_in(response, url.host)


def _token_in(response: Response, host: str) -> AccessToken:
    answer, succeeded = json_object(response.content), httpx.codes.is_success(response.status)
    token = answer.get("access_token")
    if succeeded and isinstance(token, str) and re.fullmatch("[!-~]+", token):
        return AccessToken(token, _lifetime(answer.get("expires_in")))
    detail = " without an access_token" if succeeded else _codes(response.content.decode(errors="replace"))
    check = _CLIENT if response.status in (400, 401, 403) else _URL
    raise TokenUnavailable(f"no OAuth token from {host} (HTTP {response.status}{detail}; check {check})")


async def fetch_entra_token(settings: TargetSettings) -> AccessToken:
    """Uses a new credential each time, because an old one would repeat a token that was refused."""
    try:
        async with asyncio.timeout(min(settings.timeout_seconds, _FETCH_SECONDS)):
            async with async_credential() as credential:
                token = await credential.get_token(str(settings.entra_scope))
    except Exception as error:  # each credential in the SDK's chain raises errors of its own
        cause = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
        check = "the bridge's identity, AZURE_CLIENT_ID and BRIDGE_TARGET_ENTRA_SCOPE"
        raise TokenUnavailable(f"no Entra token ({cause}{_codes(str(error))}; check {check})") from None
    return AccessToken(token.token, _lifetime(token.expires_on - time.time()))


def _lifetime(seconds: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(lifetime := float(seconds)):
            return max(lifetime, 1)
    return _USUAL_LIFETIME


def _codes(words: str) -> str:
    return "".join(f", {code}" for code in list(dict.fromkeys(_ERROR_CODE.findall(words)))[:2])
