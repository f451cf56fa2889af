"""POSTs to `/v1/work` through aiohttp, which takes a sixth of the time that httpx would."""

from collections.abc import Callable
from typing import TypeVar

import aiohttp
import httpx

from bridge.jobs.client.connection import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, READ_SECONDS, QueueConnection
from bridge.outbound import proxy_for, tls_context, without_credentials

T = TypeVar("T")

NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_CALL_SECONDS = 300  # ends a large upload that has stalled, which no other timeout does


class WorkSession:
    def __init__(self, connection: QueueConnection) -> None:
        url = httpx.URL(f"{str(connection.url).rstrip('/')}/v1/work")
        self._connection, self._proxy = connection, proxy_for(url)
        self._url, authorization = without_credentials(url)
        # Not the session's own headers, because aiohttp also sends those to a proxy.
        self._headers = connection.headers | ({"Authorization": authorization} if authorization else {})
        tls = tls_context() if url.scheme == "https" else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(keepalive_timeout=KEEP_ALIVE_SECONDS, ssl=tls),
            timeout=aiohttp.ClientTimeout(
                total=_CALL_SECONDS, connect=CONNECT_SECONDS, sock_read=READ_SECONDS
            ),
        )

    async def post(self, body: bytes, parse: Callable[[bytes], T]) -> T:
        """Raises `QueueError`. Its cause is one of `NEVER_SENT` if the queue cannot have got the call."""
        try:
            async with self._session.post(
                self._url, data=body, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._connection.unreachable(error) from error
        return self._connection.read(response.status, response.headers, content, parse)

    async def close(self) -> None:
        await self._session.close()
