"""Stores a published message as a job, and says when no bridge would send it."""

from collections.abc import Iterable

from bridge.jobs.messages import MESSAGES_QUEUE, PublishRequest, destination_of, kind_for
from bridge.jobs.policies import Concurrency
from bridge.jobs.status import PENDING
from bridge.jobs.wire import JobRequest
from bridge.queue.domain import payloads, validation
from bridge.queue.domain.validation import DEEPEST_ARGS, PreparedCall
from bridge.queue.storage import page_queries
from bridge.queue.storage.reading import View
from bridge.queue.storage.sql import Sql
from bridge.queue.storage.transaction import Clock, current_time


def prepare(parent_id: str, sent: PublishRequest) -> PreparedCall:
    request = JobRequest(
        kind=kind_for(sent.destination),
        args={name: getattr(sent, name) for name in ("type", "body", "properties", "session_id")},
        queue=MESSAGES_QUEUE,
        concurrency=Concurrency(key=parent_id, ordered=True),
        parent_id=parent_id,
        idempotency_key=sent.idempotency_key,
        match_key_only=True,
        correlation_id=sent.correlation_id,
        traceparent=sent.traceparent,
        tracestate=sent.tracestate,
    )
    call = validation.assemble(request, payloads.encode(request.args, "args", DEEPEST_ARGS))
    call.key = validation.request_key(request, sent.idempotency_key)
    return call


def waiting_among(jobs: Iterable[View]) -> list[View]:
    return [job for job in jobs if job["queue"] == MESSAGES_QUEUE and job["status"] in PENDING]


def note_missing_bridges(sql: Sql, waiting: list[View], clock: Clock | None) -> None:
    """Gives a `reason` to each of these messages whose destination no live bridge has."""
    live = page_queries.live_workers(sql, current_time(sql, clock))
    for job in waiting:
        if not any(page_queries.takes(worker, job["queue"], job["kind"]) for worker in live):
            job["reason"] = f"destination: no live bridge has [destinations.{destination_of(job['kind'])}]"
