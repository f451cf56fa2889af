"""The ASGI application of `sbridge web`. Every request passes the access rules."""

import re

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bridge.errors import BridgeError
from bridge.serving.access import Access
from bridge.serving.application import Application
from bridge.serving.callers import Role
from bridge.serving.errors import HttpError
from bridge.web import files
from bridge.web.service import actions, backups, views
from bridge.web.service.forwarding import QueueForwarder
from bridge.web.service.reading import explain_failure
from bridge.web.service.replies import reply
from bridge.web.service.settings import WebSettings
from bridge.web.service.state import PageState

_NEEDS = [(re.compile("GET /healthz"), Role.ANYONE)]
_MOST_REQUEST_BYTES = 4 * 2**20


class PageApp(Application):
    def __init__(self, settings: WebSettings, state: PageState, queue: QueueForwarder | None) -> None:
        access = Access(settings.tokens, settings, _NEEDS, "BRIDGE")
        super().__init__(FastAPI(openapi_url=None, redirect_slashes=False), access)
        self.api.state.page, self.api.state.queue = state, queue
        self._queue = queue
        self.api.add_api_route("/", self._document)
        self.api.add_api_route("/healthz", _health)
        for router in (files.router, views.router, actions.router, backups.router):
            self.api.include_router(router)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, _limited(receive), send)

    async def route(self, request: Request, call: str) -> ASGIApp:
        return await self._queue.forward(request) if self._queue and self._queue.takes(request) else self.api

    def explain_failure(self, request: Request, error: Exception) -> HttpError:
        return HttpError(503 if isinstance(error, BridgeError) else 500, explain_failure(error))

    def error_reply(self, error: HttpError) -> Response:
        return reply({"detail": str(error)}, error.status, error.headers)

    def _document(self) -> Response:
        return files.document("whole-page.js" if self._queue else "bridge-page.js")


def _limited(receive: Receive) -> Receive:
    """Counts the body as it comes, since a proxy may send it with no Content-Length."""
    size = 0

    async def receive_some() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > _MOST_REQUEST_BYTES:
            raise HTTPException(413, f"body: larger than {_MOST_REQUEST_BYTES // 2**20} MiB")
        return message

    return receive_some


async def _health() -> Response:
    """It asks neither the bus nor the ledger, since the page is needed most when they are down."""
    return reply({"status": "ok"})
