"""HTTP exchanges through aiohttp, which takes a sixth of the time that httpx would."""

import asyncio
import contextlib
import sys
import zlib
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import httpx
from multidict import CIMultiDict

from bridge.outbound import certificate_problem, proxy_for, tls_context, without_credentials

# These go to a proxy too, so they must hold no credential.
_HEADERS = {"Accept": "application/json", "User-Agent": "servicebus-bridge"}
# Shorter than servers keep a connection, so that no request is sent on one that is being closed.
_KEEP_ALIVE_SECONDS = 2
# zlib's `wbits` for each encoding. Some servers send "deflate" without its header.
_WINDOW_BITS = {"gzip": (31,), "deflate": (15, -15)}


class NoResponse(Exception):
    """Not even a status came. Its text says why, and holds no secret."""

    def __init__(self, text: str, *, sent: bool = True, timed_out: bool = False) -> None:
        super().__init__(text)
        self.sent = sent  # False only if the request cannot have reached the server
        self.timed_out = timed_out


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes
    error: str  # why the content is incomplete, if it is


class HttpSession:
    """Sends requests to the host of `url`, and follows no redirect. The caller limits their number."""

    def __init__(
        self,
        url: httpx.URL,
        timeout: float,
        *,
        connect_seconds: float = 10,
        silence_seconds: float | None = None,
        reports_sending: bool = False,
    ) -> None:
        """`timeout` limits a whole exchange, and `silence_seconds` each wait for more of its response."""
        self._proxy, self._timeout = proxy_for(url), timeout
        if url.scheme == "https":
            tls_context()  # so that a wrong SSL_CERT_FILE stops the start
        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(_report_sending)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=connect_seconds, sock_read=silence_seconds),
            auto_decompress=False,  # aiohttp would lose the status of an answer that it cannot unpack
            skip_auto_headers=("Accept-Encoding",),
            trace_configs=[trace] if reports_sending else None,
        )

    async def send(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str],
        content: bytes,
        *,
        longest: int = sys.maxsize,
        on_sending: Callable[[], None] | None = None,
    ) -> Response:
        """Raises NoResponse. It stops reading once it has more than `longest` bytes.

        With `reports_sending`, it calls `on_sending` once it is connected and starts to write.
        """
        address, authorization = without_credentials(url)
        if authorization:
            headers = CIMultiDict(headers)
            headers["Authorization"] = authorization
        response, received, error, timed_out = None, bytearray(), "", False
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.request(
                    method,
                    address,
                    headers=headers,
                    data=content or None,
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=tls_context() if address.scheme == "https" or self._proxy else True,
                    trace_request_ctx={"on_sending": on_sending},
                ) as response,
            ):
                while len(received) <= longest and (chunk := await response.content.readany()):
                    received += chunk
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as cause:
            words = certificate_problem(cause) or getattr(cause, "strerror", None) or "no answer"
            raise NoResponse(f"cannot connect: {words}", sent=False) from cause
        except aiohttp.SocketTimeoutError:
            error, timed_out = f"no answer in {self._session.timeout.sock_read:g} s", True
        except TimeoutError:
            error, timed_out = f"no answer in {self._timeout:g} s", True
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            error = "the connection was cut"
        if response is None:
            raise NoResponse(error, timed_out=timed_out)
        # The status stands even if the rest of the answer never came.
        answer = _unpacked(bytes(received), response.headers.get("Content-Encoding", ""), longest)
        if answer is None:
            answer, error = b"", "the answer cannot be unpacked"
        return Response(response.status, response.headers, answer, error)

    async def close(self) -> None:
        await self._session.close()


async def _report_sending(_session: object, context: SimpleNamespace, _request: object) -> None:
    if on_sending := context.trace_request_ctx["on_sending"]:
        on_sending()


def _unpacked(content: bytes, encoding: str, longest: int) -> bytes | None:
    if not (formats := _WINDOW_BITS.get(encoding.lower())):
        return content
    for window_bits in formats:
        with contextlib.suppress(zlib.error):
            return zlib.decompressobj(window_bits).decompress(content, longest)
    return None
