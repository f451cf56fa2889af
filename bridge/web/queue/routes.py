"""The queue's page: its two documents, and each view's data, which is for admins only."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, Field

from bridge.jobs import wire
from bridge.jobs.selection import JobSelection
from bridge.queue.api.bodies import Service, reply
from bridge.queue.domain import validation
from bridge.queue.service import QueueService
from bridge.queue.storage import audit_trail
from bridge.queue.storage.page_queries import PAGE_SIZE
from bridge.queue.storage.reading import View
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import current_time
from bridge.web import files
from bridge.web.queue import batches, job, listings, overview, search

router = APIRouter(include_in_schema=False)
router.include_router(files.router)

SearchText = Annotated[str, AfterValidator(lambda text: validation.storable(text.strip()))]


class _JobSearch(JobSelection):
    search: SearchText = ""
    cursor: int | None = Field(None, ge=1, le=2**62)


@router.get("/")
def shell() -> Response:
    return files.static_file("index.html")


@router.get("/page/overview")
async def read_overview(service: Service) -> Response:
    return await _answer(service, overview.read)


@router.get("/page/jobs")
async def list_jobs(service: Service, query: Annotated[_JobSearch, Query()]) -> Response:
    selection = JobSelection.model_validate(query.model_dump(exclude={"search", "cursor"}))
    return await _answer(service, lambda sql, _: search.read(sql, selection, query.search, query.cursor))


@router.get("/page/jobs/{job_id}")
async def read_job(service: Service, job_id: str) -> Response:
    return await _answer(service, lambda sql, now: job.read(sql, job_id, now))


@router.get("/page/tenants")
async def list_tenants(service: Service) -> Response:
    return await _answer(service, lambda sql, _: listings.tenants(sql))


@router.get("/page/keys")
async def list_keys(service: Service) -> Response:
    return await _answer(service, lambda sql, _: listings.keys(sql))


@router.get("/page/batches")
async def list_batches(
    service: Service,
    status: wire.BatchStatus | None = None,
    text: Annotated[SearchText, Query(alias="search")] = "",
    cursor: wire.Id | None = None,
) -> Response:
    return await _answer(service, lambda sql, _: batches.listed(sql, status, text, cursor))


@router.get("/page/batches/{batch_id}")
async def read_batch(service: Service, batch_id: wire.Id) -> Response:
    return await _answer(service, lambda sql, _: batches.read(sql, batch_id))


@router.get("/page/recurring")
async def list_recurring(service: Service) -> Response:
    declared = {kind for kind, each in service.definitions.by_kind.items() if each.cron}
    return await _answer(service, lambda sql, _: listings.recurring(sql, declared))


@router.get("/page/audit")
async def list_actions(service: Service, cursor: Annotated[float | None, Query(gt=0)] = None) -> Response:
    return await _answer(service, lambda sql, _: audit_trail.latest_actions(sql, PAGE_SIZE, cursor))


async def _answer(service: QueueService, query: Callable[[Sql, float], View]) -> Response:
    """Adds the queue's time as `now`, so that ages are right whatever the browser's clock says."""

    def read(sql: Sql) -> View:
        now = current_time(sql, service.store.clock)
        return {"now": now, **query(sql, now)}

    return reply(await service.store.read(read), headers=files.HEADERS)
