"""Looks for an id in the queue, the ledger and the target, and on the bus, for `trace` and the page."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import httpx
from sqlalchemy import Connection

from bridge.admin.audit_trail import actions_on
from bridge.admin.bridge_state import read_bridge_state
from bridge.admin.diagnosis import diagnose
from bridge.admin.event_reports import read_events
from bridge.admin.findings import ActionOnMessage, InTheQueue, OnARoute, OnTheBus, every_job
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.message_summary import MessageSummary, id_variants
from bridge.admin.request_history import find_requests
from bridge.admin.story import Entry, job_entry, story_of, timeline_of
from bridge.admin.target_queries import JobAddress, TargetJobStatus, job_addresses, read_jobs
from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.bus.peeker import PARTITIONS_HIDE, Peeker
from bridge.drain.domain.request import ledger_id
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError
from bridge.jobs.client.client_io import AsyncIo
from bridge.jobs.client.connection import QueueConnection, QueueError
from bridge.jobs.client.operations import Operations

MOST_SHOWN = 100  # the limit on requests, on the events of each, and on messages found on the bus
_MOST_PEEKED = 10_000  # of the waiting messages
_SHORTEST_JOB_ID = 6


@dataclass
class Trace(OnARoute):
    story: list[Entry] = field(default_factory=list)  # all of the above, as a tree
    timeline: list[Entry] = field(default_factory=list)  # and in order


async def trace(settings: BridgeSettings, wanted: str, queue: InTheQueue | None = None) -> Trace:
    """Returns everything that has `wanted` as its correlation id, dedupe id, message id or job id."""
    queue = queue or InTheQueue()
    found = await read_records(settings, wanted, queue)
    ids = ids_on_the_bus(settings, found)
    waiting, dead = await asyncio.gather(*(search_bus(settings, ids, dead=dead) for dead in (False, True)))
    if not found.errors and (others := unseen_ids(found, [*waiting.messages, *dead.messages])):
        found = await read_records(settings, wanted, queue, others)
    whole = joined(found, waiting, dead)
    return replace(whole, timeline=timeline_of(whole.story))


def joined(records: OnARoute, waiting: OnTheBus, dead: OnTheBus) -> Trace:
    whole = Trace(**vars(replace(records, waiting=waiting.messages, dead_letters=dead.messages)))
    whole.add(waiting)
    whole.add(dead)
    whole.story = story_of(whole)
    return whole


def other_jobs(queue: InTheQueue, routes: Iterable[OnARoute]) -> list[Entry]:
    """Those that none of the messages made."""
    shown = set[str | None]().union(*(each.job_ids for each in routes))
    return [job_entry(each) for each in queue.stories if each.job_id not in shown]


async def search_queue(connection: QueueConnection | None, wanted: str) -> InTheQueue:
    """It finds what no ledger knows: a short id, a child, and a job that was submitted directly."""
    if connection is None:
        return InTheQueue()
    try:
        async with httpx.AsyncClient(**connection.http_options()) as http:
            found = await Operations(connection, AsyncIo(http), patience=0).stories(wanted)
    except QueueError as error:
        return InTheQueue(notes=[f"the queue was not searched: {error}"])
    notes = ["only the latest of the jobs that match are shown"] if found.cut else []
    return InTheQueue(["the queue"], notes, stories=found.stories)


async def read_records(
    settings: BridgeSettings, wanted: str, queue: InTheQueue, others: Collection[str] = ()
) -> OnARoute:
    """Reads the ledger, and asks the target about each job. `others` are further ids to look for."""
    found, names = OnARoute(id=wanted), [wanted, *others, *_ancestors(queue, wanted)]
    try:
        async with existing_ledger(settings) as ledger:
            state = await read_bridge_state(ledger)
            found.causes = diagnose(state, settings)
            jobs = await ledger.read(lambda c: _read_rows(c, found, ledger, names)) if ledger else []
    except BridgeError as error:
        return OnARoute(id=wanted, errors=[f"the ledger was not searched: BRIDGE_DATABASE_URL: {error}"])
    found.searched += ["the ledger"] if state.known else []
    found.notes += [] if state.known else [unused_ledger_warning(settings)]
    # The queue tells an operator more than it tells the bridge.
    told = {
        str(job.job_id): TargetJobStatus(job.status, job.error or job.reason, job)
        for job in every_job(queue.stories)
    }
    status_of = await read_jobs(settings, [each for each in jobs if each.job_id not in told]) | told
    for request in found.requests:
        request.job = status_of.get(request.job_id or "")
        for each in request.jobs:
            each.job = status_of.get(each.job_id or "")
    return found


def ids_on_the_bus(settings: BridgeSettings, found: OnARoute) -> set[str]:
    if settings.mapper.passes_through:  # on other routes, unrelated requests can share a correlation id
        return id_variants(found.id) | {request.correlation_id for request in found.requests}
    return id_variants(found.id) | _message_ids(found)


def unseen_ids(found: OnARoute, on_bus: Iterable[MessageSummary]) -> set[str]:
    """The ledger never saw a message that expired or still waits, but it may know its dedupe id."""
    seen = _message_ids(found)
    return {each.dedupe_id or each.correlation_id for each in on_bus if each.message_id not in seen} - {
        found.id
    }


async def search_bus(settings: BridgeSettings, ids: set[str], *, dead: bool) -> OnTheBus:
    what, found, peeked = "dead letters" if dead else "waiting messages", OnTheBus(), 0
    try:
        async with Bus(settings) as bus, Peeker(bus, dead_letters=dead) as peeker:
            async for message in peeker.messages():
                if (peeked >= _MOST_PEEKED and not dead) or len(found.messages) >= MOST_SHOWN:
                    what = f"first {peeked:,} {what}"
                    found.notes.append(f"only the {what} were searched")
                    break
                peeked += 1
                if (summary := MessageSummary.of(message, settings)).has_id(ids):
                    found.messages.append(summary)
        found.searched.append(f"the {what}")
        if peeker.partitioned:
            found.notes.append(f"the search of the {what} may be partial: {PARTITIONS_HIDE}")
    except Forwarded as error:
        found.notes.append(f"{what} were not searched: {error}")
    except BridgeError as error:
        problems = found.notes if settings.sessions and not dead else found.errors  # Azure may refuse it
        problems.append(settings.advice(f"{what} were not searched: {error}"))
    return found


def _ancestors(queue: InTheQueue, wanted: str) -> list[str]:
    """If `wanted` names a job, the id of the first job of its family, which a message may have made."""
    end = wanted.strip().lower()
    return [
        first.job_id
        for first in queue.stories
        if first.job_id and len(end) >= _SHORTEST_JOB_ID
        if any(str(job.job_id).endswith(end) for job in every_job([first]))
    ]


def _message_ids(found: OnARoute) -> set[str]:
    return {step.message_id for request in found.requests for step in request.steps if step.message_id}


def _read_rows(
    connection: Connection, found: OnARoute, ledger: Ledger, wanted: Collection[str]
) -> list[JobAddress]:
    """Fills in the requests, the events and the actions. Returns the address of each job."""
    requests = find_requests(connection, ledger.scope, wanted, ledger.now(), MOST_SHOWN + 1)
    found.requests = requests[:MOST_SHOWN]
    if len(requests) > MOST_SHOWN:
        found.notes.append(f"only {MOST_SHOWN} of the requests that match are shown")
    # A message that expired unreceived has an event but no history.
    ids = [*(request.id for request in found.requests), *(ledger_id(ledger.scope, each) for each in wanted)]
    found.events = [
        event for each in dict.fromkeys(ids) for event in read_events(connection, each, MOST_SHOWN)
    ]
    newest_first = actions_on(
        connection, ledger.scope, id_variants(*wanted) | _message_ids(found), MOST_SHOWN
    )
    found.actions = [ActionOnMessage(**each) for each in reversed(newest_first)]
    return [address for request in found.requests for address in job_addresses(connection, request.id)]
