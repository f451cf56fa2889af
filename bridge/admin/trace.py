"""Finds out what happened to a message, from the ledger, the bus and the target, for `sbridge trace`."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import Connection

from bridge.admin.audit_trail import actions_on
from bridge.admin.bridge_state import read_bridge_state
from bridge.admin.event_reports import EventRecord, read_events
from bridge.admin.ledger_access import existing_ledger, unused_ledger_warning
from bridge.admin.message_summary import MessageSummary, id_variants
from bridge.admin.request_history import RequestHistory, find_requests
from bridge.admin.target_queries import JobAddress, job_addresses, read_jobs
from bridge.admin.timeline import TimelineEntry, timeline_of
from bridge.audit import Action
from bridge.drain.bus.client import Bus, Forwarded
from bridge.drain.bus.peeker import PARTITIONS_HIDE, Peeker
from bridge.drain.domain.request import ledger_id
from bridge.drain.ledger.store import Ledger
from bridge.drain.settings import BridgeSettings
from bridge.errors import BridgeError

_MOST_SHOWN = 100  # the limit on requests, on the events of each, and on messages found on the bus
_MOST_PEEKED = 10_000  # of the waiting messages


@dataclass
class Trace:
    id: str
    requests: list[RequestHistory] = field(default_factory=list)
    waiting: list[MessageSummary] = field(default_factory=list)
    dead_letters: list[MessageSummary] = field(default_factory=list)
    events: list[EventRecord] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)  # of operators, on its messages
    timeline: list[TimelineEntry] = field(default_factory=list)  # all of the above, in order
    notes: list[str] = field(default_factory=list)  # what could not be searched
    errors: list[str] = field(default_factory=list)

    @property
    def found(self) -> bool:
        return bool(self.requests or self.waiting or self.dead_letters or self.events or self.actions)


async def trace_in_ledger(settings: BridgeSettings, wanted: str) -> Trace:
    """What `trace` finds without calling the bus."""
    result = Trace(wanted)
    await _read_ledger(result, settings, [wanted])
    result.timeline = timeline_of(result.requests, [], [], result.events, result.actions)
    return result


async def trace(settings: BridgeSettings, wanted: str) -> Trace:
    """Returns everything that has `wanted` as its correlation id, dedupe id, message id or job id."""
    result = Trace(wanted)
    has_ledger = await _read_ledger(result, settings, [wanted])
    await _read_bus(result, settings)
    # The ledger never saw a message that expired or still waits, but it may know its dedupe id.
    seen = {step.message_id for request in result.requests for step in request.steps}
    on_bus = (*result.waiting, *result.dead_letters)
    others = {each.dedupe_id or each.correlation_id for each in on_bus if each.message_id not in seen}
    if has_ledger and others - {wanted}:
        await _read_ledger(result, settings, [wanted, *others])
    result.timeline = timeline_of(
        result.requests, result.waiting, result.dead_letters, result.events, result.actions
    )
    return result


async def _read_ledger(result: Trace, settings: BridgeSettings, wanted: Collection[str]) -> bool:
    """Also asks the target about each job. Returns False if there is no ledger to read."""
    try:
        async with existing_ledger(settings) as ledger:
            if not (await read_bridge_state(ledger)).known:
                result.notes = list(dict.fromkeys([unused_ledger_warning(settings), *result.notes]))
            if not ledger:
                return False
            jobs = await ledger.read(lambda connection: _read_rows(connection, result, ledger, wanted))
    except BridgeError as error:
        result.errors.append(f"BRIDGE_DATABASE_URL: {error}")
        return False
    status_of = await read_jobs(settings, jobs)
    for request in result.requests:
        request.job = status_of.get(request.job_id or "")
        for each in request.jobs:
            each.job = status_of.get(each.job_id or "")
    return True


def _read_rows(
    connection: Connection, result: Trace, ledger: Ledger, wanted: Collection[str]
) -> list[JobAddress]:
    """Fills in the requests and events. Returns the address of each job."""
    requests = find_requests(connection, ledger.scope, wanted, ledger.now(), _MOST_SHOWN + 1)
    result.requests = requests[:_MOST_SHOWN]
    if len(requests) > _MOST_SHOWN:
        result.notes.append(f"only {_MOST_SHOWN} of the requests that match are shown")
    # A message that expired unreceived has an event but no history.
    ids = [*(request.id for request in result.requests), *(ledger_id(ledger.scope, each) for each in wanted)]
    result.events = [
        event for each in dict.fromkeys(ids) for event in read_events(connection, each, _MOST_SHOWN)
    ]
    names = id_variants(*wanted) | {step.message_id for r in requests for step in r.steps if step.message_id}
    newest_first = actions_on(connection, ledger.scope, names, _MOST_SHOWN)
    result.actions = [Action(**each) for each in reversed(newest_first)]
    return [address for request in result.requests for address in job_addresses(connection, request.id)]


async def _read_bus(result: Trace, settings: BridgeSettings) -> None:
    ids = id_variants(result.id)
    if settings.mapper.passes_through:  # on other routes, unrelated requests can share a correlation id
        ids |= {request.correlation_id for request in result.requests}
    else:
        ids |= {step.message_id for request in result.requests for step in request.steps if step.message_id}
    async with Bus(settings) as bus:
        searches = (_search(result, bus, settings, ids, dead=dead) for dead in (False, True))
        result.waiting, result.dead_letters = await asyncio.gather(*searches)


async def _search(
    result: Trace, bus: Bus, settings: BridgeSettings, ids: set[str], *, dead: bool
) -> list[MessageSummary]:
    what = "dead letters" if dead else "waiting messages"
    found: list[MessageSummary] = []
    peeked = 0
    try:
        async with Peeker(bus, dead_letters=dead) as peeker:
            async for message in peeker.messages():
                if (peeked >= _MOST_PEEKED and not dead) or len(found) >= _MOST_SHOWN:
                    result.notes.append(f"only the first {peeked:,} {what} were searched")
                    break
                peeked += 1
                if (summary := MessageSummary.of(message, settings)).has_id(ids):
                    found.append(summary)
        if peeker.partitioned:
            result.notes.append(f"the search of the {what} may be partial: {PARTITIONS_HIDE}")
    except Forwarded as error:
        result.notes.append(f"{what} were not searched: {error}")
    except BridgeError as error:
        problems = result.notes if settings.sessions and not dead else result.errors  # Azure may refuse it
        problems.append(settings.advice(f"{what} were not searched: {error}"))
    return found
