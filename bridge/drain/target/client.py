"""Calls to the target. Each ends in a Reply, within the timeout, whatever the target does."""

import asyncio
import contextlib
import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import httpx

from bridge.drain.domain.request import Request
from bridge.drain.domain.verdict import Reply
from bridge.drain.settings import TargetSettings
from bridge.drain.target.html import is_html_document
from bridge.drain.target.token import Token
from bridge.drain.target.transport import AiohttpTransport

_JSON = "application/json"
_HEADERS = {"Content-Type": _JSON, "Accept": _JSON, "User-Agent": "servicebus-bridge"}
_LONGEST_REPLY = 1024 * 1024
_LONGEST_RETRY_AFTER = 3600


class TargetClient:
    def __init__(self, settings: TargetSettings, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self.url = httpx.URL(settings.target_url)
        self._timeout = settings.timeout_seconds
        self._accept_html = settings.accept_html
        self._token = Token(settings)
        self._client = httpx.AsyncClient(transport=transport or AiohttpTransport(self.url), trust_env=False)

    async def post(self, request: Request) -> Reply:
        headers = {"Idempotency-Key": request.key, "X-Correlation-Id": quote(request.correlation, safe="")}
        headers |= {"X-Job-Order": request.order, **request.trace_headers}
        return await self.call("POST", self.url, request.content, headers)

    async def call(
        self,
        method: str,
        url: httpx.URL,
        content: bytes = b"",
        headers: Mapping[str, str] | None = None,
        *,
        longest_reply: int = _LONGEST_REPLY,
    ) -> Reply:
        """Sends the token, so `url` must belong to the target. A reply is cut at `longest_reply` bytes."""
        all_headers = {**_HEADERS, **(headers or {}), **self._token.headers()}
        request = httpx.Request(method, url, content=content, headers=all_headers)
        response, received, error = None, bytearray(), ""
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.send(request, stream=True)
                async with contextlib.aclosing(response):
                    async for chunk in response.aiter_bytes():
                        received += chunk
                        if len(received) > longest_reply:
                            break
        except httpx.ConnectError as cause:
            return Reply(None, error=f"cannot connect: {cause}", sent=False)
        except TimeoutError:
            error = f"no answer in {self._timeout:g} s"
        except httpx.HTTPError:
            error = "the connection was cut"
        if response is None:
            return Reply(None, error=error)
        # The status stands even if the rest of the answer never came.
        retry_after = _seconds_until(response.headers.get("Retry-After"))
        answer, label = bytes(received), response.headers.get("Content-Type", "")
        suspect = response.is_success and not self._accept_html
        page = suspect and is_html_document(answer, label, complete=not error)
        return Reply(response.status_code, answer, retry_after, response.headers, page=page)

    async def close(self) -> None:
        await self._client.aclose()


def _seconds_until(retry_after: str | None) -> float | None:
    if retry_after is None:
        return None
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0), _LONGEST_RETRY_AFTER)
