"""The ASGI application. Every request passes the access rules, and every error gets a `code`."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from bridge.db.database import DatabaseUnavailable
from bridge.jobs import wire
from bridge.queue.api import (
    audit,
    batches,
    bulk_actions,
    health,
    jobs,
    metrics,
    openapi,
    signals,
    submitting,
    work,
    workers,
)
from bridge.queue.api.access import NEEDS
from bridge.queue.api.bodies import reply
from bridge.queue.api.request_limit import FREE, LIMITED_CALLS, RequestLimit
from bridge.queue.errors import problem_of
from bridge.queue.service import QueueService
from bridge.queue.settings import QueueSettings
from bridge.serving.access import Access
from bridge.serving.application import Application
from bridge.serving.callers import Role
from bridge.serving.errors import HttpError

# FastAPI describes these routes, but calling them directly more than doubles their speed.
_HOT_ROUTES = {
    "POST /v1/jobs": submitting.submit_job,
    "POST /v1/jobs/bulk": submitting.submit_jobs,
    "POST /v1/work": work.work,
    "POST /v1/signals": signals.send_signal,
}
_UNAVAILABLE = HttpError(503, "the database is unavailable")  # the cause names hosts, so only the log has it


class App(Application):
    def __init__(self, queue: QueueService, settings: QueueSettings, page: APIRouter) -> None:
        self._queue = queue
        self._limits: dict[str, RequestLimit] = defaultdict(
            lambda: RequestLimit(settings.requests_per_window, settings.window_seconds)
        )
        # Workers and admins are not limited. With no tokens, every caller has the admin's role.
        limited = Role.SUBMIT if settings.has_tokens else Role.ADMIN
        self._limited_role = limited if settings.limits_requests else None
        api = _Api(
            title="servicebus-bridge queue",
            version=version("servicebus-bridge"),
            description=openapi.INTRODUCTION,
            docs_url=None,  # these two would run another host's scripts beside the page's admin token
            redoc_url=None,
            redirect_slashes=False,
            # FastAPI's own spans and logs would hold queries and exceptions' texts.
            telemetry={"tracing": False, "metrics": False, "logs": False},
            responses={"4XX": {"model": wire.Problem}},  # keeps FastAPI from describing its own form of 422
        )
        for routes in (
            submitting,
            signals,
            work,
            workers,
            jobs,
            bulk_actions,
            batches,
            audit,
            health,
            metrics,
        ):
            api.include_router(routes.router)
        api.include_router(page)
        super().__init__(api, Access(settings.tokens, settings, NEEDS, "QUEUE"))

    async def route(self, request: Request, call: str) -> ASGIApp:
        scope = request.scope
        scope["queue"] = self._queue
        if query := scope["query_string"]:  # a parameter left blank, as a form sends it, is left out
            scope["query_string"] = b"&".join(part for part in query.split(b"&") if part.partition(b"=")[2])
        if call in LIMITED_CALLS:
            is_limited = scope["role"] is self._limited_role
            scope["charge"] = self._limits[scope["caller"].identity].charge() if is_limited else FREE
        return await _HOT_ROUTES[call](request) if call in _HOT_ROUTES else self.api

    def explain_failure(self, request: Request, error: Exception) -> HttpError:
        if isinstance(error, DatabaseUnavailable):
            return _UNAVAILABLE
        self._queue.faults.record("request_failed", error, path=request.scope["path"])
        return HttpError(500, "internal error; see the service's log")

    def error_reply(self, error: HttpError) -> Response:
        return reply(problem_of(error), error.status, error.headers)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if not self.openapi_schema:
            openapi.complete(super().openapi())
        return super().openapi()


async def unavailable(scope: Scope, receive: Receive, send: Send) -> None:
    """Answers until the database is first reached. A restart would not help, so the service is alive."""
    is_probe = scope["path"] == "/healthz"
    answer = await health.alive() if is_probe else reply(problem_of(_UNAVAILABLE), _UNAVAILABLE.status)
    await answer(scope, receive, send)
