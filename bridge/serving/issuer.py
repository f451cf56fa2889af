"""What an OpenID Connect issuer publishes: its endpoints and its signing keys."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import httpx
import jwt
import structlog

from bridge import exact_json
from bridge.http_session import HttpSession, NoResponse
from bridge.serving.errors import HttpError
from bridge.serving.oidc_settings import is_safe_to_trust

log = structlog.get_logger()

_CALL_SECONDS = 5
_LONGEST_ANSWER = 2**20
_FRESH_SECONDS = 3600  # after this, a key that the issuer has withdrawn stops working
_FETCHES, _PER_SECONDS = 2, 10  # at most, however many unknown key ids callers send


class IssuerUnavailable(HttpError):
    def __init__(self, cause: object) -> None:
        super().__init__(503, f"the issuer of SBRIDGE_OIDC_ISSUER cannot be read: {cause}")


class Issuer:
    """What it has read stays in use for as long as the issuer is down."""

    def __init__(self, url: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._url, self._clock = url, clock
        self.keys: dict[str | None, jwt.PyJWK] = {}  # by id
        self._document: dict[str, Any] = {}
        self._fetches = deque([-math.inf] * _FETCHES, _FETCHES)  # when the latest ones began
        self._fetching: asyncio.Task[None] | None = None
        self._fetched_at, self._error = -math.inf, ""

    def keep_fresh(self) -> None:
        if self._clock() > self._fetched_at + _FRESH_SECONDS:
            self._start_fetch()

    async def key(self, key_id: str | None) -> jwt.PyJWK | None:
        await self._fetch_unless(lambda: key_id in self.keys)
        return self.keys.get(key_id)

    async def endpoint(self, name: str) -> str:
        await self._fetch_unless(lambda: name in self._document)
        if not is_safe_to_trust(url := str(self._document.get(name))):
            raise IssuerUnavailable(f"it names no https {name}")
        return url

    async def _fetch_unless(self, is_known: Callable[[], bool]) -> None:
        if not is_known() and (fetching := self._start_fetch()):
            await asyncio.shield(fetching)
        if not is_known() and self._error:
            raise IssuerUnavailable(self._error)

    def _start_fetch(self) -> asyncio.Task[None] | None:
        if not self._fetching and self._clock() >= self._fetches[0] + _PER_SECONDS:
            self._fetches.append(self._clock())
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            document = await _read(f"{self._url}/.well-known/openid-configuration")
            keys = jwt.PyJWKSet.from_dict(await _read(str(document.get("jwks_uri")))).keys
        except (NoResponse, ValueError, jwt.PyJWTError) as error:
            if not self._error:
                log.error("issuer_unavailable", cause=str(error))
            self._error = str(error)
        else:
            signing = [key for key in keys if key.public_key_use in (None, "sig")]
            # A token may leave out the id if there is only one key.
            self.keys = {key.key_id: key for key in signing} | (
                {None: signing[0]} if len(signing) == 1 else {}
            )
            self._document, self._fetched_at, self._error = document, self._clock(), ""
        finally:
            self._fetching = None


async def _read(url: str) -> dict[str, Any]:
    if not is_safe_to_trust(url):
        raise ValueError("it names no https jwks_uri")
    status, answer = await call_issuer("GET", url)
    if status != httpx.codes.OK or not answer:
        raise ValueError(f"{httpx.URL(url).path} answered {status}, and no document")
    return answer


async def call_issuer(method: str, url: str, form: str = "") -> tuple[int, dict[str, Any]]:
    """Returns the status and the JSON object, which is empty if there is none. Raises `NoResponse`."""
    headers = {"Content-Type": "application/x-www-form-urlencoded"} if form else {}
    session = HttpSession(httpx.URL(url), _CALL_SECONDS)
    try:
        response = await session.send(method, httpx.URL(url), headers, form.encode(), longest=_LONGEST_ANSWER)
    finally:
        await session.close()
    try:
        answer = exact_json.loads(response.content)
    except ValueError:
        answer = None
    return response.status, answer if isinstance(answer, dict) else {}
