"""The route that lists what operators did."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from bridge.audit import AuditPage
from bridge.queue.api.bodies import Service
from bridge.queue.api.jobs import Listing
from bridge.queue.storage import audit_trail

router = APIRouter(prefix="/v1", tags=["Health"])


class AuditListing(Listing):
    cursor: float | None = Field(None, gt=0)


@router.get("/audit")
async def list_actions(service: Service, query: Annotated[AuditListing, Query()]) -> AuditPage:
    """Lists what operators did to jobs, batches and queues in the last 400 days, newest first."""
    return AuditPage(**await service.store.read(audit_trail.latest_actions, query.limit, query.cursor))
