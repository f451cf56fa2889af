"""Closes idle and half-sent connections, so that they never use up the process's files.

uvicorn by itself times only the pause between an answer and the next request.
"""

import asyncio
import heapq
import resource
import time
from collections.abc import Callable
from typing import Any, cast

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STALL_SECONDS = 15  # the longest silence before the first request, or in the middle of one
_SPARE_FILES = 128  # for the database, the page's files, and connections that arrive together

log = structlog.get_logger()


class Connections:
    """It wraps an ASGI application, to learn which connections wait for an answer."""

    def __init__(self, app: ASGIApp, stall_seconds: float) -> None:
        self._app, self.stall_seconds = app, stall_seconds
        self.by_peer: dict[object, _Connection] = {}

    def watching(self, http: Callable[..., asyncio.Protocol]) -> Callable[..., asyncio.Protocol]:
        """Wraps the server's protocol for HTTP."""
        return lambda **options: _Connection(self, http(**options))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (connection := self.by_peer.get(scope["client"])) is None:  # it has closed already
            return await self._app(scope, receive, send)
        has_body = False

        async def receive_body() -> Message:
            nonlocal has_body
            if has_body:
                return await receive()
            connection.answers_due -= 1
            try:
                message = await receive()
            finally:
                connection.answers_due += 1
            has_body = not message.get("more_body")
            return message

        connection.answers_due += 1
        try:
            await self._app(scope, receive_body, send)
        finally:
            connection.answers_due -= 1
            connection.active_at, connection.kept_alive = time.monotonic(), True

    def make_room(self) -> None:
        """If files run short, it closes the tenth of the connections that has been idle longest."""
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < max(files - _SPARE_FILES, files // 2) <= (count := len(self.by_peer)):
            idle = [each for each in self.by_peer.values() if not each.answers_due]
            closing = heapq.nsmallest(count // 10, idle, key=lambda each: each.active_at)
            for each in closing:
                each.abort()
            log.warning("too_many_connections", open=count, closed=len(closing), file_limit=files)


class _Connection(asyncio.Protocol):
    def __init__(self, connections: Connections, http: asyncio.Protocol) -> None:
        self._connections, self._http = connections, http
        self.active_at = time.monotonic()
        self.answers_due = 0  # requests that the application works on, and of which it awaits no more
        self.kept_alive = False  # it was answered, and has sent nothing since

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)
        self._transport = cast(asyncio.Transport, transport)
        peer: Any = transport.get_extra_info("peername")
        self._peer = peer[:2] if peer else self
        self._connections.make_room()
        self._connections.by_peer[self._peer] = self
        self._check_in(self._connections.stall_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.active_at, self.kept_alive = time.monotonic(), False
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def abort(self) -> None:
        self._forget()
        self._transport.abort()

    def _forget(self) -> None:
        self._stall_timer.cancel()
        if self._connections.by_peer.get(self._peer) is self:
            del self._connections.by_peer[self._peer]

    def _check_in(self, seconds: float) -> None:
        self._stall_timer = asyncio.get_running_loop().call_later(seconds, self._close_if_stalled)

    def _close_if_stalled(self) -> None:
        limit = self._connections.stall_seconds
        if (left := self.active_at + limit - time.monotonic()) > 0:
            self._check_in(left)
        elif self.answers_due or self.kept_alive:
            self._check_in(limit)
        else:
            self.abort()
