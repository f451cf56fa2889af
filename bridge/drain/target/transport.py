"""aiohttp as a transport for httpx, whose own pool costs more per request the more connections it has."""

from collections.abc import AsyncIterator
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from yarl import URL

from bridge.drain.settings import tls_context
from bridge.drain.settings.types import is_http_url
from bridge.settings import SettingsError

# Shorter than servers keep a connection, so that no request is sent on one that is being closed.
_KEEP_ALIVE_SECONDS = 3
_CONNECT_SECONDS = 10


def proxy_for(url: httpx.URL) -> str | None:
    direct = url.host in ("127.0.0.1", "localhost", "::1") or proxy_bypass(url.host)
    if direct or not (proxy := getproxies().get(url.scheme)):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"  # as curl reads it
    if not is_http_url(proxy):
        raise SettingsError(f"{url.scheme.upper()}_PROXY: give an HTTP proxy, as in http://host:3128")
    return proxy


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Sends requests to the host of `url`. The caller must limit their duration and their number."""

    def __init__(self, url: httpx.URL) -> None:
        self._proxy = proxy_for(url)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls_context())
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding",),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url.copy_with(userinfo=b"") if request.url.userinfo else request.url
        try:
            response = await self._session.request(
                request.method,
                URL(str(url), encoded=True),
                headers=request.headers.multi_items(),
                data=request.content or None,
                allow_redirects=False,
                proxy=self._proxy,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise httpx.ConnectError(str(getattr(error, "strerror", None) or "no answer")) from error
        except (aiohttp.ClientError, OSError) as error:
            raise httpx.ReadError(type(error).__name__) from error
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Content(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Content(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_any():
                yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise httpx.ReadError(type(error).__name__) from error

    async def aclose(self) -> None:
        self._response.release()
