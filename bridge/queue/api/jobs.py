"""The routes that read jobs, and act on one job or a whole queue."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from bridge.jobs import wire
from bridge.jobs.policies import Model
from bridge.jobs.selection import JobSelection
from bridge.jobs.steps import MAX_STEPS, StepPage
from bridge.jobs.stories import Stories, Story
from bridge.queue.api.access import operator_of
from bridge.queue.api.bodies import Service, read_json, reply, takes
from bridge.queue.domain import bulk_actions, messages, operations, stories, validation
from bridge.queue.storage import filters, page_queries, reading, step_reading
from bridge.serving.callers import Role

router = APIRouter(prefix="/v1", tags=["Jobs"])

_STATUSES_LINK = {"Link": '</v1/jobs/statuses>; rel="statuses"'}

_ID_LENGTH = 32

JobCursor = Annotated[int, Field(ge=1, le=filters.AFTER_EVERY_JOB)]


async def _whole_id(service: Service, request: Request, job_id: str) -> str:
    """A short id can be guessed, so only those who may list the jobs can use one."""
    if len(job_id) < _ID_LENGTH and request.scope["role"] in (Role.ADMIN, Role.VIEWER):
        return await service.store.read(page_queries.job_named, job_id.lower()) or job_id
    return job_id


JobId = Annotated[str, Depends(_whole_id)]


class Listing(Model):
    """A misspelt filter is refused, because ignoring it would list everything."""

    limit: int = Field(100, ge=1, le=wire.MAX_JOBS)


class _JobListing(Listing, JobSelection):
    cursor: JobCursor | None = None


@router.get("/jobs", response_model=wire.JobPage)
async def list_jobs(service: Service, query: Annotated[_JobListing, Query()]) -> Response:
    """Lists jobs, newest first. More may follow a short page, until `next_cursor` is null."""
    wanted = bulk_actions.filter_of(query)
    page = await service.store.read(reading.list_jobs, wanted, query.limit, query.cursor)
    await _explain_messages(service, page["jobs"])
    return reply(page)


@router.post("/jobs/statuses", response_model=wire.StatusesReply, openapi_extra=takes(wire.StatusesRequest))
async def read_statuses(service: Service, request: Request) -> Response:
    """Returns the status of many jobs in one call. Unknown ids are left out."""
    sent = await read_json(request, partial(validation.validate, wire.StatusesRequest))
    return reply({"jobs": await service.store.read(reading.statuses_of, sent.job_ids)})


@router.get("/jobs/{job_id}", response_model=wire.Job)
async def read_job(service: Service, request: Request, job_id: JobId) -> Response:
    """Reads a job. A submit token sees no `traceback`, nor a coalescing job's arguments and trace."""
    job = await service.store.read(
        reading.get_job, job_id, for_submitter=request.scope["role"] is Role.SUBMIT
    )
    await _explain_messages(service, [job])
    return reply(job, headers=_STATUSES_LINK)


async def _explain_messages(service: Service, jobs: list[reading.View]) -> None:
    if waiting := messages.waiting_among(jobs):
        await service.store.read(messages.note_missing_bridges, waiting, service.store.clock)


@router.get("/jobs/{job_id}/attempts", response_model=wire.AttemptsReply)
async def list_attempts(service: Service, job_id: JobId) -> Response:
    """Lists the job's attempts that failed, crashed or lost their lease, oldest first."""
    return reply({"attempts": await service.store.read(reading.failed_attempts, job_id)})


@router.get("/jobs/{job_id}/steps", response_model=StepPage)
async def list_steps(
    service: Service,
    request: Request,
    job_id: JobId,
    cursor: Annotated[int, Query(ge=0, le=MAX_STEPS)] = 0,
    results: Annotated[bool, Query(description="False leaves out each `result`.")] = True,
) -> Response:
    """Lists the job's steps, waits and children. A submit token sees no `result`, and no child's id."""
    shown = {"results": results, "for_submitter": request.scope["role"] is Role.SUBMIT}
    return reply(await service.store.read(step_reading.list_steps, job_id, cursor, **shown))


@router.get("/jobs/{job_id}/story", response_model=Story)
async def read_story(service: Service, request: Request, job_id: JobId) -> Response:
    """Shows the job, its steps, its descendants and why any waits. A submit token sees no child's data."""
    for_submitter = request.scope["role"] is Role.SUBMIT
    return reply(
        await service.store.read(stories.story_of, job_id, service.store.clock, for_submitter=for_submitter)
    )


@router.get("/stories", response_model=Stories)
async def find_stories(
    service: Service,
    search: Annotated[str, Query(description="A job id, its short form, or a correlation id.")],
) -> Response:
    """Shows the same for every job that has an id, starting from its first ancestor."""
    return reply(await service.store.read(stories.stories_under, search.strip(), service.store.clock))


@router.post("/jobs/{job_id}/cancel", response_model=wire.Job)
async def cancel_job(service: Service, request: Request, job_id: JobId) -> Response:
    """Cancels a job. A running one ends when its worker reports or its lease lapses, and may yet succeed."""
    await service.store.write(operations.cancel, job_id, operator_of(request))
    return reply(await service.store.read(reading.get_job, job_id))


@router.post("/jobs/{job_id}/retry", response_model=wire.Job)
async def retry_job(service: Service, request: Request, job_id: JobId) -> Response:
    """Gives a failed, cancelled or discarded job a fresh set of attempts."""
    await service.store.write(operations.retry, job_id, operator_of(request))
    return reply(await service.store.read(reading.get_job, job_id))


@router.delete("/jobs/{job_id}", response_model=wire.Job)
async def delete_job(service: Service, request: Request, job_id: JobId) -> Response:
    """Deletes a job that has ended, and answers with the job as it was."""
    return reply(await service.store.write(operations.delete, job_id, operator_of(request)))


@router.post("/queues/{name:path}/pause", tags=["Queues"])
async def pause_queue(service: Service, request: Request, name: wire.Name) -> wire.QueueReply:
    """Stops starting the queue's jobs. A paused queue still takes submits."""
    await service.store.write(operations.pause, name, operator_of(request))
    return wire.QueueReply(queue=name, paused=True)


@router.post("/queues/{name:path}/resume", tags=["Queues"])
async def resume_queue(service: Service, request: Request, name: wire.Name) -> wire.QueueReply:
    """Lets a paused queue start jobs again."""
    await service.store.write(operations.resume, name, operator_of(request))
    return wire.QueueReply(queue=name, paused=False)


@router.post("/queues/{name:path}/clear", tags=["Queues"])
async def clear_queue(service: Service, request: Request, name: wire.Name) -> wire.QueueReply:
    """Cancels the queue's pending jobs."""
    cancelled = await service.clear(name, operator_of(request))
    paused = name in await service.store.read(reading.paused_queues)
    return wire.QueueReply(queue=name, paused=paused, cancelled=cancelled)
