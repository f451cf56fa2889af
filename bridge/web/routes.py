"""The page's routes: its static files, which anyone may read, and each view's data, for admins only."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response

from bridge.jobs import wire
from bridge.queue.api.bodies import Service, reply
from bridge.queue.domain import validation
from bridge.queue.errors import ApiError
from bridge.queue.service import QueueService
from bridge.queue.storage.reading import JobFilter, View
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import current_time
from bridge.web import job, listings, overview, search

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.name: file for file in (Path(__file__).parent / "static").iterdir() if file.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@router.get("/")
def shell() -> Response:
    return static_file("index.html")


@router.get("/docs")
def reference() -> Response:
    return static_file("docs.html")


@router.get("/page/static/{name}")
def static_file(name: str) -> Response:
    if (file := _FILES.get(name)) is None:
        raise ApiError(404, "no such file")
    return Response(file.read_bytes(), headers=_HEADERS, media_type=_TYPES[file.suffix])


@router.get("/page/overview")
async def read_overview(service: Service) -> Response:
    return await _answer(service, overview.read)


@router.get("/page/jobs")
async def list_jobs(
    service: Service,
    status: wire.Status | None = None,
    kind: wire.Name | None = None,
    queue: wire.Name | None = None,
    batch_id: wire.Id | None = None,
    text: Annotated[str, Query(alias="search")] = "",
    cursor: Annotated[int | None, Query(ge=1, le=2**62)] = None,
) -> Response:
    wanted = JobFilter(status and status.value, kind, queue, batch_id)
    return await _answer(service, lambda sql, _: search.read(sql, wanted, validation.storable(text), cursor))


@router.get("/page/jobs/{job_id}")
async def read_job(service: Service, job_id: str) -> Response:
    return await _answer(service, lambda sql, now: job.read(sql, job_id, now))


@router.get("/page/keys")
async def list_keys(service: Service) -> Response:
    return await _answer(service, lambda sql, _: listings.keys(sql))


@router.get("/page/batches")
async def list_batches(
    service: Service, status: wire.BatchStatus | None = None, cursor: wire.Id | None = None
) -> Response:
    return await _answer(service, lambda sql, _: listings.batches(sql, status, cursor))


@router.get("/page/recurring")
async def list_recurring(service: Service) -> Response:
    return await _answer(service, lambda sql, _: listings.recurring(sql))


async def _answer(service: QueueService, query: Callable[[Sql, float], View]) -> Response:
    """Adds the queue's time as `now`, so that ages are right whatever the browser's clock says."""

    def read(sql: Sql) -> View:
        now = current_time(sql, service.store.clock)
        return {"now": now, **query(sql, now)}

    return reply(await service.store.read(read), headers=_HEADERS)
