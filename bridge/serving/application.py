"""The outer layer of a service, in which every caller is admitted or refused.

Every error becomes a reply.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bridge.errors import BridgeError, explain
from bridge.serving import sign_in, viewer
from bridge.serving.access import Access
from bridge.serving.callers import Role
from bridge.serving.errors import HttpError


class Application(ABC):
    def __init__(self, api: FastAPI, access: Access) -> None:
        self.api, self._access = api, access
        api.include_router(sign_in.router)
        for handled in (BridgeError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
            api.add_exception_handler(handled, self._handle)

    @abstractmethod
    async def route(self, request: Request, call: str) -> ASGIApp:
        """Returns a response, or else `self.api`. The request's scope has its `caller` and its `role`."""

    @abstractmethod
    def explain_failure(self, request: Request, error: Exception) -> HttpError:
        """What to tell the caller of an error that is not about the request: an outage or a bug."""

    @abstractmethod
    def error_reply(self, error: HttpError) -> Response: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, call = Request(scope, receive), f"{scope['method']} {scope['path']}"
        try:
            scope["access"] = self._access
            scope["headers_by_name"] = headers = dict(scope["headers"])
            scope["caller"], scope["role"] = await self._access.admit(call, headers)
            if scope["role"] is Role.VIEWER:
                viewer.check_filters(scope["path"], parse_qsl(scope["query_string"].decode("latin-1")))
                send = _for_a_viewer(call, send)
            answer = await self.route(request, call)
        except Exception as error:
            answer = await self._handle(request, error)
        with suppress(Exception):  # FastAPI raises an error again after `_handle` has answered it
            await answer(scope, receive, send)

    async def _handle(self, request: Request, error: Exception) -> Response:
        return self.error_reply(_refusal(request, error) or self.explain_failure(request, error))


def _for_a_viewer(call: str, send: Send) -> Send:
    """Holds an answer back until it is whole, and sends only what a viewer may see."""
    held: list[Message] = []

    async def send_shown(message: Message) -> None:
        held.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            start, body = held[0], b"".join(each.get("body", b"") for each in held)
            if start["status"] < 400:
                body = await asyncio.to_thread(viewer.view, call, body)
            MutableHeaders(scope=start)["Content-Length"] = str(len(body))
            await send(start)
            await send({**message, "body": body})

    return send_shown


def _refusal(request: Request, error: Exception) -> HttpError | None:
    match error:
        case HttpError():
            return error
        case HTTPException():
            return HttpError(error.status_code, error.detail, error.headers)
        case RequestValidationError() if request.method == "GET" and request.url.path.startswith("/page/"):
            return HttpError(422, _bad_address(error.errors()[0]))
        case RequestValidationError():
            return HttpError(422, explain(error.errors(), lambda loc: loc[1:] or ["body"]))
        case ClientDisconnect():
            return HttpError(400, "body: cut short")
    return None


def _bad_address(problem: Any) -> str:
    """People read this, since they can edit the address of a view."""
    place, name, *_ = problem["loc"]
    if problem["type"] == "extra_forbidden":
        return f'this view has no filter "{name}"'
    what = f"the filter {name}" if place == "query" else "the id in this address"
    return (
        f"{what} is too long"
        if problem["type"].endswith("too_long")
        else f'{what} cannot be "{problem["input"]}"'
    )
