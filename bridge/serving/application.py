"""The outer layer of a service's ASGI application, in which every error becomes a reply."""

from abc import ABC, abstractmethod
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bridge.errors import BridgeError, explain
from bridge.serving.errors import HttpError


class Application(ABC):
    def __init__(self, api: FastAPI) -> None:
        self.api = api
        for handled in (BridgeError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
            api.add_exception_handler(handled, self._handle)

    @abstractmethod
    async def route(self, request: Request) -> ASGIApp:
        """Checks the caller's access, and returns a response or else `self.api`."""

    @abstractmethod
    def explain_failure(self, request: Request, error: Exception) -> HttpError:
        """What to tell the caller of an error that is not about the request: an outage or a bug."""

    @abstractmethod
    def error_reply(self, error: HttpError) -> Response: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            answer = await self.route(request)
        except Exception as error:
            answer = await self._handle(request, error)
        with suppress(Exception):  # FastAPI raises an error again after `_handle` has answered it
            await answer(scope, receive, send)

    async def _handle(self, request: Request, error: Exception) -> Response:
        return self.error_reply(_refusal(error) or self.explain_failure(request, error))


def _refusal(error: Exception) -> HttpError | None:
    match error:
        case HttpError():
            return error
        case HTTPException():
            return HttpError(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return HttpError(422, explain(error.errors(), lambda loc: loc[1:] or ["body"]))
        case ClientDisconnect():
            return HttpError(400, "body: cut short")
    return None
